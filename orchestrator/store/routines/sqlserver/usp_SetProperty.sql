CREATE PROCEDURE sprockit.usp_SetProperty @propertyName NVARCHAR(128), @propertyValue NVARCHAR(MAX)
AS
BEGIN
    -- Installed by sprockit-orchestrator.
    SET NOCOUNT ON;
    DECLARE @name NVARCHAR(128), @type NVARCHAR(128), @minimum FLOAT, @maximum FLOAT;
    DECLARE @errorMessage NVARCHAR(2048);
    DECLARE @value NVARCHAR(200) = LEFT(LTRIM(RTRIM(COALESCE(@propertyValue, N''))), 200);
    SELECT @name = PropertyName, @type = DataType, @minimum = LeastValue, @maximum = GreatestValue
    FROM sprockit.Property WHERE LOWER(PropertyName) = LOWER(@propertyName);

    IF @name IS NULL
        SET @errorMessage = CONCAT(N'There is no property ''', @propertyName, N'''.');
    ELSE IF @name = N'SprockitVersion'
        SET @errorMessage = N'SprockitVersion is read-only.';
    ELSE IF @minimum IS NULL
    BEGIN
        IF LEN(@value) NOT BETWEEN 1 AND 128
            SET @errorMessage = CONCAT(@name, N' must be 1 to 128 characters.');
    END
    ELSE IF @value IN (N'', N'-', N'+')
        OR (@type = N'INT' AND TRY_CAST(@value AS INT) IS NULL)
        OR COALESCE(TRY_CAST(@value AS FLOAT), @minimum - 1) NOT BETWEEN @minimum AND @maximum
        SET @errorMessage = CONCAT(
            @name, N' must be a ', CASE @type WHEN N'INT' THEN N'whole ' END, N'number from ',
            @minimum, N' to ', @maximum, N', not ''', @value, N'''.'
        );

    IF @errorMessage IS NULL
        UPDATE sprockit.Property SET PropertyValue = @value WHERE PropertyName = @name;
    ELSE
        RAISERROR(N'%s', 16, 1, @errorMessage);
END
