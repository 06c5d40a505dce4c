CREATE FUNCTION sprockit.tvf_ParsePropertyValue(propertyName text, configuration xml)
RETURNS TABLE (PropertyValue text)
LANGUAGE sql STABLE
AS $$
-- Installed by sprockit-orchestrator.
SELECT entry.value
FROM xmltable(
    '/Properties/Property' PASSING configuration COLUMNS name text PATH '@name', value text PATH '@value'
) AS entry
WHERE lower(entry.name) = lower(propertyName)
$$
