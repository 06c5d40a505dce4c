CREATE PROCEDURE sprockit.usp__LogExecutionProperty(
    sprockitExecutionId bigint, propertyName text, propertyValue anycompatible
)
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' SET extra_float_digits = 1
AS $$
-- Installed by sprockit-orchestrator.
BEGIN
    IF coalesce(sprockitExecutionId, -1) < 1 OR propertyName IS NULL THEN
        RETURN;
    END IF;
    IF current_setting('sprockit.execution', true) = sprockitExecutionId::text THEN
        -- A message takes no lock and outlives a rollback. INFO ignores client_min_messages.
        RAISE INFO 'sprockit:%', json_build_object('name', propertyName, 'value', propertyValue::text);
    ELSE
        INSERT INTO sprockit.PendingLogEntry (ExecutionId, LoggedDateTime, PropertyName, EntryText)
        VALUES (sprockitExecutionId, clock_timestamp(), propertyName, propertyValue::text);
    END IF;
END
$$
