"""A warehouse of ten subject areas, each with two sources and eighteen derived tables."""

from collections.abc import Callable

AREA_COUNT = 10
#: The first areas have `--rows` orders, and the others have a twentieth of that.
LARGE_AREA_COUNT = 3
_SMALL_AREA_DIVISOR, _ORDERS_PER_CUSTOMER = 20, 20

_CREATE_SOURCES = """
    CREATE TABLE {customers} AS
    SELECT n AS customer_id, ' Customer ' || md5(n::text) AS name, 'region ' || n % 40 AS region,
        'segment ' || n % 7 AS segment, date '2020-01-01' + n % 1500 AS joined_on
    FROM generate_series(1, {customer_count}) n;
    CREATE TABLE {orders} AS
    SELECT n AS order_id, 1 + abs(hashint4(n)) % {customer_count} AS customer_id,
        abs(hashint4(-n)) % 2000 AS product_id, 1 + n % 5 AS quantity,
        (n % 9973 / 10.0)::numeric(10, 2) AS price,
        timestamp '2025-01-01' + n % 525600 * interval '1 minute' AS ordered_at,
        (ARRAY['web', 'store', 'phone'])[1 + n % 3] AS channel
    FROM generate_series(1, {order_count}) n;
    ANALYZE {customers}, {orders}
"""
#: A day's changes: a new row, and corrections to earlier ones.
_CHANGES = {
    "orders": """
        INSERT INTO {orders} SELECT order_id + 1, customer_id, product_id, quantity, price,
            ordered_at, channel FROM {orders} ORDER BY order_id DESC LIMIT 1;
        UPDATE {orders} SET price = price + 1 WHERE order_id <= 1000
    """,
    "customers": "UPDATE {customers} SET joined_on = joined_on + 31 WHERE customer_id <= 100",
}
_QUERIES = {
    "stg_customers": """SELECT customer_id, initcap(trim(name)) AS name, upper(region) AS region,
        segment, date_trunc('month', joined_on)::date AS cohort FROM {customers}""",
    "stg_orders": """SELECT order_id, customer_id, product_id, quantity, quantity * price AS amount,
        ordered_at::date AS day, channel FROM {orders} WHERE price > 0""",
    "fact_sales": """SELECT o.*, c.region, c.segment, c.cohort
        FROM {stg_orders} o JOIN {stg_customers} c USING (customer_id)""",
    "daily_sales": """SELECT day, region, channel, count(*) AS orders, sum(amount) AS amount
        FROM {fact_sales} GROUP BY 1, 2, 3""",
    "product_sales": """SELECT product_id, segment, sum(quantity) AS units, sum(amount) AS amount,
        count(DISTINCT customer_id) AS buyers FROM {fact_sales} GROUP BY 1, 2""",
    "customer_totals": """SELECT customer_id, count(*) AS orders, sum(amount) AS amount,
        max(day) AS last_day FROM {fact_sales} GROUP BY 1""",
    "cohort_sales": """SELECT cohort, date_trunc('month', day)::date AS month, sum(amount) AS amount
        FROM {fact_sales} GROUP BY 1, 2""",
    "dim_customer": """SELECT c.*, t.orders, t.amount,
        ntile(10) OVER (ORDER BY t.amount, customer_id) AS decile
        FROM {stg_customers} c JOIN {customer_totals} t USING (customer_id)""",
    "monthly_sales": """SELECT date_trunc('month', day)::date AS month, region,
        sum(amount) AS amount FROM {daily_sales} GROUP BY 1, 2""",
    "channel_mix": """SELECT day, channel, sum(amount) / sum(sum(amount)) OVER (PARTITION BY day)
        AS share FROM {daily_sales} GROUP BY 1, 2""",
    "running_sales": """SELECT day, region, sum(sum(amount)) OVER (PARTITION BY region ORDER BY day)
        AS amount FROM {daily_sales} GROUP BY 1, 2""",
    "product_ranks": """SELECT *,
        rank() OVER (PARTITION BY segment ORDER BY amount DESC) AS position FROM {product_sales}""",
    "top_products": "SELECT * FROM {product_ranks} WHERE position <= 100",
    "decile_summary": """SELECT decile, segment, count(*) AS customers, avg(amount) AS amount
        FROM {dim_customer} GROUP BY 1, 2""",
    "region_summary": """SELECT region, count(*) AS customers, sum(amount) AS amount
        FROM {dim_customer} GROUP BY 1""",
    "region_share": """SELECT month, region, m.amount / r.amount AS share
        FROM {monthly_sales} m JOIN {region_summary} r USING (region)""",
    "cohort_growth": """SELECT cohort, month,
        amount - lag(amount) OVER (PARTITION BY cohort ORDER BY month) AS growth
        FROM {cohort_sales}""",
    "scorecard": """SELECT month, sum(amount) AS amount,
        (SELECT sum(units) FROM {top_products}) AS units FROM {monthly_sales} GROUP BY 1""",
}


def build_source_sql(area: int, large_order_count: int) -> str:
    order_count = large_order_count // (1 if area < LARGE_AREA_COUNT else _SMALL_AREA_DIVISOR)
    customer_count = max(1, order_count // _ORDERS_PER_CUSTOMER)
    return _CREATE_SOURCES.format(
        **_get_names(area, str), order_count=order_count, customer_count=customer_count
    )


def build_change_sql(area: int, source: str) -> str:
    """Return the SQL that changes `source`, which is "orders" or "customers"."""
    return _CHANGES[source].format(**_get_names(area, str))


def build_queries(format_reference: Callable[[str], str] = str) -> dict[str, str]:
    """Return the query of each derived table, by name, with `format_reference` applied to those."""
    return {
        f"a{area}_{name}": query.format(**_get_names(area, format_reference))
        for area in range(AREA_COUNT)
        for name, query in _QUERIES.items()
    }


def _get_names(area: int, format_reference: Callable[[str], str]) -> dict[str, str]:
    sources = {name: f"a{area}_{name}" for name in _CHANGES}
    return sources | {name: format_reference(f"a{area}_{name}") for name in _QUERIES}
