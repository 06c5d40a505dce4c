CREATE PROCEDURE sprockit.usp__LogExecutionEvent(
    sprockitExecutionId bigint, msg text, rows bigint = NULL, isWarning boolean = false
)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
-- Installed by sprockit-orchestrator.
BEGIN
    IF coalesce(sprockitExecutionId, -1) < 1 THEN
        RETURN;
    END IF;
    IF current_setting('sprockit.execution', true) = sprockitExecutionId::text THEN
        RAISE INFO 'sprockit:%', json_build_object('msg', msg, 'rows', rows, 'warning', isWarning);
    ELSE
        INSERT INTO sprockit.PendingLogEntry
            (ExecutionId, LoggedDateTime, EntryText, RowsAffected, IsWarning)
        VALUES (sprockitExecutionId, clock_timestamp(), msg, rows, isWarning);
    END IF;
END
$$
