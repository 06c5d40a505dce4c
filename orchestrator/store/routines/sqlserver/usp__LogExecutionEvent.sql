CREATE PROCEDURE sprockit.usp__LogExecutionEvent
    @sprockitExecutionId INT, @msg NVARCHAR(MAX), @rows BIGINT = NULL, @isWarning BIT = 0
AS
BEGIN
    -- Installed by sprockit-orchestrator.
    SET NOCOUNT ON;
    IF COALESCE(@sprockitExecutionId, -1) < 1 RETURN;

    IF CAST(SESSION_CONTEXT(N'sprockit.execution') AS INT) = @sprockitExecutionId
    BEGIN
        DECLARE @entry NVARCHAR(MAX) = (
            SELECT LEFT(COALESCE(@msg, N''), 8000) AS [msg], @rows AS [rows],
                CAST(@isWarning AS INT) AS [warning]
            FOR JSON PATH, WITHOUT_ARRAY_WRAPPER
        );
        -- A message takes no lock and outlives a rollback, but holds only about 2,000 characters.
        DECLARE @part NVARCHAR(2000), @size INT;
        WHILE @entry <> N''
        BEGIN
            -- Never between the two halves of a surrogate pair.
            SET @size = CASE WHEN UNICODE(SUBSTRING(@entry, 450, 1)) BETWEEN 55296 AND 56319 THEN 449 ELSE 450 END;
            SET @part = CASE WHEN LEN(@entry) > @size THEN N'+' + LEFT(@entry, @size) + N'+' ELSE N':' + @entry END;
            RAISERROR(N'sprockit%s', 0, 1, @part) WITH NOWAIT;
            SET @entry = SUBSTRING(@entry, @size + 1, LEN(@entry));
        END
        -- A driver holds the last message back, and Babelfish sends only full packets.
        SET @part = SPACE(2000);
        RAISERROR(N'sprockit padding: fills a packet%s.', 0, 1, @part) WITH NOWAIT;
    END
    ELSE
        INSERT INTO sprockit.PendingLogEntry
            (ExecutionId, LoggedDateTime, EntryText, RowsAffected, IsWarning)
        VALUES (@sprockitExecutionId, SYSUTCDATETIME(), @msg, @rows, @isWarning);
END
