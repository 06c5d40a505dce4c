<!--
  The sales warehouse of a small coffee and tea supplier.

  Nothing here states an order. Each process names what it reads and writes, and starts once
  its inputs have been written. `orchestrator graph` shows what follows from that.
-->
<Processes>
  <!-- Load: each table is created from its file, with the types of the values. -->

  <Process name="load_customers">
    <Load file="data/customers.csv"/>
    <OutputTable name="raw_customers" mode="replace"/>
  </Process>

  <Process name="load_products">
    <Load file="data/products.csv"/>
    <OutputTable name="raw_products" mode="replace"/>
  </Process>

  <Process name="load_stores">
    <Load file="data/stores.csv"/>
    <OutputTable name="raw_stores" mode="replace"/>
  </Process>

  <Process name="load_orders">
    <Load file="data/orders.csv"/>
    <OutputTable name="raw_orders" mode="replace"/>
  </Process>

  <Process name="load_order_lines">
    <!-- Some quantities are not numbers. Staging removes those lines. -->
    <Load file="data/order_lines.csv" columnTypes="quantity text"/>
    <OutputTable name="raw_order_lines" mode="replace"/>
  </Process>

  <!-- Stage: a script is one transaction, on the only connection in orchestrator.toml. -->

  <Process name="stage_orders">
    <Inputs><Resource name="raw_orders"/></Inputs>
    <Outputs><Resource name="staged_orders"/></Outputs>
    <Sql file="sql/stage_orders.sql"/>
  </Process>

  <Process name="stage_order_lines">
    <Inputs><Resource name="raw_order_lines"/></Inputs>
    <Outputs><Resource name="staged_order_lines"/></Outputs>
    <Sql file="sql/stage_order_lines.sql"/>
  </Process>

  <!-- Dimensions and facts -->

  <Process name="build_dim_customer">
    <Inputs><Resource name="raw_customers"/></Inputs>
    <Outputs><Resource name="dim_customer"/></Outputs>
    <Sql>
      DROP TABLE IF EXISTS dim_customer;
      CREATE TABLE dim_customer AS
      SELECT customer_id, name, coalesce(nullif(lower(trim(segment)), ''), 'unknown') AS segment
      FROM raw_customers;
    </Sql>
  </Process>

  <Process name="build_dim_product">
    <Inputs><Resource name="raw_products"/></Inputs>
    <Outputs><Resource name="dim_product"/></Outputs>
    <Sql>
      DROP TABLE IF EXISTS dim_product;
      CREATE TABLE dim_product AS
      SELECT product_id, name, CAST(round(price * 100) AS INTEGER) AS price_cents
      FROM raw_products;
    </Sql>
  </Process>

  <Process name="build_dim_store">
    <Inputs><Resource name="raw_stores"/></Inputs>
    <Outputs><Resource name="dim_store"/></Outputs>
    <Sql>
      DROP TABLE IF EXISTS dim_store;
      CREATE TABLE dim_store AS
      SELECT store_id, name FROM raw_stores;
    </Sql>
  </Process>

  <Process name="build_fact_sales">
    <Inputs>
      <Resource name="staged_orders"/>
      <Resource name="staged_order_lines"/>
      <Resource name="dim_product"/>
    </Inputs>
    <Outputs><Resource name="fact_sales"/></Outputs>
    <Sql file="sql/build_fact_sales.sql"/>
  </Process>

  <!-- Marts -->

  <Process name="sum_by_store">
    <Inputs>
      <Resource name="fact_sales"/>
      <Resource name="dim_store"/>
    </Inputs>
    <Outputs><Resource name="sales_by_store"/></Outputs>
    <Sql>
      DROP TABLE IF EXISTS sales_by_store;
      CREATE TABLE sales_by_store AS
      SELECT name, sum(cents) AS cents
      FROM fact_sales JOIN dim_store USING (store_id)
      GROUP BY store_id, name;
    </Sql>
  </Process>

  <Process name="sum_by_segment">
    <Inputs>
      <Resource name="fact_sales"/>
      <Resource name="dim_customer"/>
    </Inputs>
    <Outputs><Resource name="sales_by_segment"/></Outputs>
    <Sql>
      DROP TABLE IF EXISTS sales_by_segment;
      CREATE TABLE sales_by_segment AS
      SELECT segment AS name, sum(cents) AS cents
      FROM fact_sales JOIN dim_customer USING (customer_id)
      GROUP BY segment;
    </Sql>
  </Process>

  <Process name="sum_by_product">
    <Inputs>
      <Resource name="fact_sales"/>
      <Resource name="dim_product"/>
    </Inputs>
    <Outputs><Resource name="sales_by_product"/></Outputs>
    <Sql>
      DROP TABLE IF EXISTS sales_by_product;
      CREATE TABLE sales_by_product AS
      SELECT name, sum(cents) AS cents
      FROM fact_sales JOIN dim_product USING (product_id)
      GROUP BY product_id, name;
    </Sql>
  </Process>

  <!-- Publish: a resource with a slash in its name is a file or directory, not a table. -->

  <Process name="write_report">
    <Inputs>
      <Resource name="sales_by_store"/>
      <Resource name="sales_by_segment"/>
      <Resource name="sales_by_product"/>
    </Inputs>
    <Outputs><Resource name="./report.txt"/></Outputs>
    <Python>steps:write_report</Python>
  </Process>

  <Process name="archive_report">
    <Inputs><Resource name="./report.txt"/></Inputs>
    <Outputs><Resource name="archive/"/></Outputs>
    <Command>
      mkdir -p archive
      cp report.txt "archive/$SPROCKIT_PARAM_BATCH_DATE.txt"
    </Command>
  </Process>
</Processes>
