/*
Creates the SQL Server Agent job that starts a batch. Fill in the values below, and run this as a
sysadmin in the store's database. The job has no schedule until you give it one.

Its step is CmdExec, which only SQL Server on Windows has. The orchestrator does not run on Windows
itself, so the command must reach a Linux machine or WSL. See docs/reference/deploying.md.
*/
SET NOCOUNT ON;
SET XACT_ABORT ON;

-- For example: N'ssh.exe -o BatchMode=yes etl@etl-host /srv/orchestrator/run-batch'
DECLARE @command NVARCHAR(MAX) = NULL;
-- The Agent proxy whose Windows account runs the command. NULL means the Agent's own account.
DECLARE @proxy_name sysname = NULL;
-- Only if the store is elsewhere: what `orchestrator property get ProcessManagerAgentJobName` says.
DECLARE @job_name sysname = NULL;

DECLARE @job_id UNIQUEIDENTIFIER, @result INT;

-- 2 is Standard, and 3 is Enterprise, Developer or Evaluation.
IF CAST(SERVERPROPERTY('EngineEdition') AS INT) NOT IN (2, 3) OR @@VERSION LIKE N'%on Linux%'
    THROW 50000, N'This server cannot run CmdExec job steps. Start batches from cron instead.', 1;

IF @command IS NULL
    THROW 50000, N'Set @command, at the top of this script, to what starts a batch.', 1;

IF @job_name IS NULL AND OBJECT_ID(N'sprockit.Property', N'U') IS NOT NULL
    SET @job_name = (
        SELECT PropertyValue FROM sprockit.Property
        WHERE PropertyName = N'ProcessManagerAgentJobName'
    );

IF @job_name IS NULL
    THROW 50000, N'There is no store in this database. Run this in its database, or set @job_name.', 1;

-- It may be the job of an original Sprockit, which has the same default name.
IF EXISTS (SELECT 1 FROM msdb.dbo.sysjobs WHERE name = @job_name)
    THROW 50000, N'A job has this name already. Delete it, or change ProcessManagerAgentJobName.', 1;

BEGIN TRY
    BEGIN TRANSACTION;

    EXEC @result = msdb.dbo.sp_add_job
        @job_name = @job_name,
        @description = N'Runs a batch of the ETL orchestrator, and fails unless it ends Done.',
        @job_id = @job_id OUTPUT;

    -- No retries: each would start a new batch, and so repeat work that has been done.
    IF @result = 0
        EXEC @result = msdb.dbo.sp_add_jobstep
            @job_id = @job_id,
            @step_name = N'Run a batch',
            @subsystem = N'CmdExec',
            @command = @command,
            @cmdexec_success_code = 0,
            @retry_attempts = 0,
            @flags = 32, -- Its output goes to the job's history.
            @proxy_name = @proxy_name;

    IF @result = 0
        EXEC @result = msdb.dbo.sp_add_jobserver @job_id = @job_id, @server_name = N'(LOCAL)';

    IF @result <> 0
        THROW 50000, N'SQL Server Agent rejected the job. Nothing was created.', 1;

    COMMIT TRANSACTION;
END TRY
BEGIN CATCH
    IF @@TRANCOUNT > 0
        ROLLBACK TRANSACTION;
    THROW;
END CATCH;

PRINT N'Created the job ' + QUOTENAME(@job_name) + N'. Now give it a schedule.';
