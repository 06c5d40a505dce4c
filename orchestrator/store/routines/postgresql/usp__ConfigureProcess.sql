CREATE PROCEDURE sprockit.usp__ConfigureProcess(processXml text)
LANGUAGE sql
AS $$
-- Installed by sprockit-orchestrator.
INSERT INTO sprockit.ConfigurationRequest (RequestDateTime, RequestedBy, ProcessXml, Status)
VALUES (clock_timestamp(), session_user, $1, 'Pending')
$$
