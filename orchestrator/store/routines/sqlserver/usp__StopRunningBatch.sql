CREATE PROCEDURE sprockit.usp__StopRunningBatch @processGroup NVARCHAR(400) = NULL
AS
BEGIN
    -- Installed by sprockit-orchestrator.
    SET NOCOUNT ON;
    DECLARE @stopping TABLE (BatchId INT, EndDateTime DATETIME2);

    UPDATE f SET Status = N'Stopped'
    FROM sprockit.FollowOn f JOIN sprockit.Batch b ON b.BatchId = f.BatchId
    WHERE f.Status = N'Pending'
        AND (@processGroup IS NULL OR LOWER(@processGroup) IN (b.ProcessGroup, f.ProcessGroup));

    -- A batch that is Done is marked too, since its backfill may be about to continue.
    UPDATE sprockit.Batch SET StopStatus = N'Stopped', Revision = Revision + 1
    OUTPUT inserted.BatchId, inserted.EndDateTime INTO @stopping
    WHERE SupersededByBatchId IS NULL AND Status IN (N'Running', N'Done') AND StopStatus IS NULL
        AND (@processGroup IS NULL OR ProcessGroup = LOWER(@processGroup));

    INSERT INTO sprockit.Event (BatchId, EventDateTime, Message, IsWarning)
    SELECT BatchId, SYSUTCDATETIME(), CONCAT(N'Stopped by ', SUSER_SNAME(), N'.'), 0 FROM @stopping
    WHERE EndDateTime IS NULL;
END
