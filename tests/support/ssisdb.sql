-- A stub of the SSIS catalog. It has the documented names, and records each call.
CREATE SCHEMA catalog
GO
CREATE TABLE dbo.calls (id INT IDENTITY, execution_id BIGINT, call NVARCHAR(1000))
CREATE TABLE catalog.folders (folder_id BIGINT, name NVARCHAR(128))
CREATE TABLE catalog.projects (project_id BIGINT, folder_id BIGINT, name NVARCHAR(128))
CREATE TABLE catalog.packages (project_id BIGINT, name NVARCHAR(260))
CREATE TABLE catalog.object_parameters (
    project_id BIGINT, object_type SMALLINT, object_name NVARCHAR(260), parameter_name NVARCHAR(128),
    data_type NVARCHAR(128)
)
CREATE TABLE catalog.environment_references (
    reference_id BIGINT, project_id BIGINT, environment_folder_name NVARCHAR(128),
    environment_name NVARCHAR(128)
)
CREATE TABLE catalog.executions (execution_id BIGINT IDENTITY(101, 1), status INT)
CREATE TABLE catalog.event_messages (
    event_message_id BIGINT IDENTITY, operation_id BIGINT, message_type SMALLINT, message_code INT,
    event_name NVARCHAR(1024), message NVARCHAR(MAX), message_source_name NVARCHAR(4000)
)
GO
INSERT INTO catalog.folders VALUES (1, 'Etl')
INSERT INTO catalog.projects VALUES (2, 1, 'Sales')
INSERT INTO catalog.packages VALUES (2, 'Load.dtsx')
INSERT INTO catalog.environment_references VALUES (7, 2, NULL, 'Prod'), (8, 2, 'Shared', 'Prod')
INSERT INTO catalog.object_parameters VALUES
    (2, 30, 'Load.dtsx', 'SprockitExecutionId', 'Int32'), (2, 30, 'Load.dtsx', 'Full', 'Boolean'),
    (2, 30, 'Load.dtsx', 'Unset', 'Int64'), (2, 30, 'Other.dtsx', 'Region', 'Int16'),
    (2, 20, 'Sales', 'Region', 'String')
GO
CREATE PROCEDURE catalog.create_execution
    @folder_name NVARCHAR(128), @project_name NVARCHAR(128), @package_name NVARCHAR(260),
    @reference_id BIGINT = NULL, @use32bitruntime BIT = 0, @execution_id BIGINT OUTPUT
AS
INSERT INTO catalog.executions (status) VALUES (1)
SET @execution_id = SCOPE_IDENTITY()
INSERT INTO dbo.calls (execution_id, call) VALUES (@execution_id, CONCAT(
    'create ', @folder_name, '/', @project_name, '/', @package_name, ' ', @reference_id, ' ',
    CAST(@use32bitruntime AS INT)
))
GO
CREATE PROCEDURE catalog.set_execution_parameter_value
    @execution_id BIGINT, @object_type SMALLINT, @parameter_name NVARCHAR(128),
    @parameter_value SQL_VARIANT
AS
INSERT INTO dbo.calls (execution_id, call) VALUES (@execution_id, CONCAT(
    'set ', @object_type, ' ', @parameter_name, ' ',
    CAST(SQL_VARIANT_PROPERTY(@parameter_value, 'BaseType') AS NVARCHAR(50)), ' ',
    CAST(@parameter_value AS NVARCHAR(100))
))
GO
CREATE PROCEDURE catalog.set_execution_property_override_value
    @execution_id BIGINT, @property_path NVARCHAR(4000), @property_value NVARCHAR(MAX), @sensitive BIT
AS
INSERT INTO dbo.calls (execution_id, call)
VALUES (@execution_id, CONCAT('override ', @property_path, ' ', @property_value))
GO
CREATE PROCEDURE catalog.start_execution @execution_id BIGINT
AS
INSERT INTO dbo.calls (execution_id, call) VALUES (@execution_id, 'start')
UPDATE catalog.executions SET status = 2 WHERE execution_id = @execution_id
GO
CREATE PROCEDURE catalog.stop_operation @operation_id BIGINT
AS
INSERT INTO dbo.calls (execution_id, call) VALUES (@operation_id, 'stop')
UPDATE catalog.executions SET status = 3 WHERE execution_id = @operation_id
GO
CREATE TABLE dbo.counters (execution_id BIGINT, counter_name NVARCHAR(128), counter_value BIGINT)
GO
CREATE FUNCTION catalog.dm_execution_performance_counters (@execution_id BIGINT)
RETURNS TABLE AS RETURN
SELECT execution_id, counter_name, counter_value FROM dbo.counters WHERE execution_id = @execution_id
