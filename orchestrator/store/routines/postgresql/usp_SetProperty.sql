CREATE PROCEDURE sprockit.usp_SetProperty(propertyName text, propertyValue anycompatible)
LANGUAGE plpgsql
AS $$
-- Installed by sprockit-orchestrator.
DECLARE
    property_key text := lower(propertyName);
    value text := trim(coalesce(propertyValue::text, ''));
    property_row sprockit.Property;
BEGIN
    SELECT * INTO property_row FROM sprockit.Property p WHERE lower(p.PropertyName) = property_key;
    IF NOT FOUND THEN
        RAISE 'There is no property %.', quote_nullable(propertyName);
    ELSIF property_row.PropertyName = 'SprockitVersion' THEN
        RAISE 'SprockitVersion is read-only.';
    ELSIF property_row.LeastValue IS NULL THEN
        IF value !~ '^[^[:cntrl:]]{1,128}$' THEN
            RAISE '% must be 1 to 128 printable characters.', property_row.PropertyName;
        END IF;
    ELSIF (CASE
        WHEN value ~ '^-?[0-9]{1,9}$' OR (property_row.DataType = 'FLOAT' AND value ~ '^-?[0-9]*\.[0-9]+$')
        THEN value::float8 NOT BETWEEN property_row.LeastValue AND property_row.GreatestValue
        ELSE true
    END) THEN
        RAISE '% must be a % from % to %, not %.', property_row.PropertyName,
            CASE property_row.DataType WHEN 'INT' THEN 'whole number' ELSE 'number' END,
            property_row.LeastValue, property_row.GreatestValue, quote_literal(value);
    END IF;
    UPDATE sprockit.Property p SET PropertyValue = value WHERE p.PropertyName = property_row.PropertyName;
END
$$
