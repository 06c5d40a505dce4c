CREATE PROCEDURE sprockit.usp__LogExecutionProperty
    @sprockitExecutionId INT, @propertyName NVARCHAR(400), @propertyValue SQL_VARIANT
AS
BEGIN
    -- Installed by sprockit-orchestrator.
    SET NOCOUNT ON;
    IF COALESCE(@sprockitExecutionId, -1) < 1 OR @propertyName IS NULL RETURN;

    -- A plain cast drops seconds and digits, and a watermark needs them all.
    DECLARE @type NVARCHAR(128) = CAST(SQL_VARIANT_PROPERTY(@propertyValue, 'BaseType') AS NVARCHAR(128));
    DECLARE @text NVARCHAR(4000);
    IF @type IN ('datetime', 'smalldatetime')
        SET @text = CONVERT(NVARCHAR(40), CAST(@propertyValue AS DATETIME), 126);
    ELSE IF @type = 'datetime2'
        SET @text = CONVERT(NVARCHAR(40), CAST(@propertyValue AS DATETIME2), 126);
    ELSE IF @type = 'datetimeoffset'
        SET @text = CAST(CAST(@propertyValue AS DATETIMEOFFSET) AS NVARCHAR(40));
    ELSE IF @type = 'date'
        SET @text = CAST(CAST(@propertyValue AS DATE) AS NVARCHAR(40));
    ELSE IF @type = 'time'
        SET @text = CAST(CAST(@propertyValue AS TIME) AS NVARCHAR(40));
    ELSE IF @type IN ('float', 'real')
        SET @text = LTRIM(RTRIM(CONVERT(NVARCHAR(40), CAST(@propertyValue AS FLOAT), 3)));
    ELSE IF @type IN ('money', 'smallmoney')
        SET @text = CAST(CAST(CAST(@propertyValue AS MONEY) AS DECIMAL(19, 4)) AS NVARCHAR(40));
    ELSE IF @type IN ('binary', 'varbinary')
        SET @text = CONVERT(VARCHAR(4000), CAST(@propertyValue AS VARBINARY(1999)), 1);
    ELSE
        SET @text = CAST(@propertyValue AS NVARCHAR(4000));

    IF CAST(SESSION_CONTEXT(N'sprockit.execution') AS INT) = @sprockitExecutionId
    BEGIN
        IF LOWER(@propertyName) = N'sprockitprocesswatermark' AND @text <> N''
            EXEC sp_set_session_context N'sprockit.watermark', @text;
        DECLARE @entry NVARCHAR(MAX) = (
            SELECT @propertyName AS [name], @text AS [value] FOR JSON PATH, WITHOUT_ARRAY_WRAPPER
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
        INSERT INTO sprockit.PendingLogEntry (ExecutionId, LoggedDateTime, PropertyName, EntryText)
        VALUES (@sprockitExecutionId, SYSUTCDATETIME(), @propertyName, @text);
END
