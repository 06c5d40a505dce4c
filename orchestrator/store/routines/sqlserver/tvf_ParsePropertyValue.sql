CREATE FUNCTION sprockit.tvf_ParsePropertyValue (@propertyName NVARCHAR(400), @configuration XML)
RETURNS TABLE
AS
-- Installed by sprockit-orchestrator.
RETURN
    SELECT entries.entry.value('@value', 'NVARCHAR(MAX)') AS PropertyValue
    FROM @configuration.nodes('/Properties/Property') AS entries (entry)
    WHERE LOWER(entries.entry.value('@name', 'NVARCHAR(400)')) = LOWER(@propertyName)
