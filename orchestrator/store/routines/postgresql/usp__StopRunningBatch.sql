CREATE PROCEDURE sprockit.usp__StopRunningBatch(processGroup text = NULL)
LANGUAGE sql
AS $$
-- Installed by sprockit-orchestrator.
UPDATE sprockit.FollowOn f SET Status = 'Stopped'
FROM sprockit.Batch b
WHERE b.BatchId = f.BatchId AND f.Status = 'Pending'
    AND ($1 IS NULL OR lower($1) IN (b.ProcessGroup, f.ProcessGroup));
-- A batch that is Done is marked too, since its backfill may be about to continue.
WITH stopping AS (
    UPDATE sprockit.Batch b SET StopStatus = 'Stopped', Revision = b.Revision + 1
    WHERE b.SupersededByBatchId IS NULL AND b.Status IN ('Running', 'Done') AND b.StopStatus IS NULL
        AND b.ProcessGroup = coalesce(lower($1), b.ProcessGroup)
    RETURNING b.BatchId, b.EndDateTime
)
INSERT INTO sprockit.Event (BatchId, EventDateTime, Message, IsWarning)
SELECT BatchId, clock_timestamp(), 'Stopped by ' || session_user || '.', false FROM stopping
WHERE EndDateTime IS NULL
$$
