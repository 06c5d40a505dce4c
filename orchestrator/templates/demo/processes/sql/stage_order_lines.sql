-- Some lines are repeated, and some have a quantity that is missing, negative or not a number.
DROP TABLE IF EXISTS staged_order_lines;

CREATE TABLE staged_order_lines AS
SELECT DISTINCT
    CAST(order_id AS INTEGER) AS order_id,
    CAST(line_number AS INTEGER) AS line_number,
    upper(trim(product_id)) AS product_id,
    CAST(quantity AS INTEGER) AS quantity
FROM raw_order_lines
WHERE CAST(quantity AS INTEGER) > 0;
