-- The export repeats some orders, and is careless about case and spaces.
DROP TABLE IF EXISTS staged_orders;

CREATE TABLE staged_orders AS
SELECT DISTINCT
    CAST(order_id AS INTEGER) AS order_id,
    date(order_date) AS order_date,
    upper(trim(customer_id)) AS customer_id,
    upper(trim(store_id)) AS store_id,
    lower(trim(status)) AS status
FROM raw_orders;
