CREATE PROCEDURE sprockit.usp__ConfigureProcess @processXml XML
AS
BEGIN
    -- Installed by sprockit-orchestrator.
    SET NOCOUNT ON;
    INSERT INTO sprockit.ConfigurationRequest (RequestDateTime, RequestedBy, ProcessXml, Status)
    VALUES (SYSUTCDATETIME(), SUSER_SNAME(), CAST(@processXml AS NVARCHAR(MAX)), N'Pending');
END
