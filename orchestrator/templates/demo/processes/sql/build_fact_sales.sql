-- One row for each line shipped. Money is in whole cents, so that sums are exact.
DROP TABLE IF EXISTS fact_sales;

CREATE TABLE fact_sales AS
SELECT
    order_id,
    line_number,
    order_date,
    customer_id,
    store_id,
    product_id,
    quantity,
    quantity * price_cents AS cents
FROM staged_order_lines
JOIN staged_orders USING (order_id)
JOIN dim_product USING (product_id)
WHERE status = 'shipped'
    AND order_date >= :first_day;  -- A parameter, from orchestrator.toml.
