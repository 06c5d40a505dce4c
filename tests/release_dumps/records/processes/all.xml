<Processes>
  <!-- The batch of write_records.py has these three. -->
  <Process name="fan out" targetGroup="regions" maxParallelism="2" infer="false">
    <Sql>SELECT 1 AS id</Sql>
    <WaitFor file="ready.csv" every="5" timeout="60"/>
    <OutputTable connection="warehouse" name="ids"/>
  </Process>
  <Process name="commit" connection="warehouse" infer="false" pools="source">
    <Outputs><Resource name="facts" indexRebuildMode="2"/></Outputs>
    <Sql>CREATE TABLE IF NOT EXISTS facts (id int)</Sql>
  </Process>
  <Process name="poll">
    <Command>echo $SPROCKIT_PARAM_REGION</Command>
    <WaitFor file="ready.csv"/>
  </Process>

  <!-- These are only configured. -->
  <Process name="command" group="kinds" priority="5" estimate="2.5" timeout="90" enabled="false"
           when="is_enabled" logLevel="0" queue="slow" deadline="6:30">
    <Inputs><Resource name="/data/größer.csv"/></Inputs>
    <Outputs><Resource name="/data/out.csv" shared="true"/></Outputs>
    <Parameters>
      <Parameter name="limit" value="10"/>
      <Parameter name="area" from="region"/>
    </Parameters>
    <Command>echo 'größer'</Command>
    <Retry attempts="4" initialInterval="2" maxInterval="8" multiplier="3" on="busy"/>
  </Process>
  <Process name="python" group="kinds">
    <After><Process name="command"/></After>
    <Python>steps:step</Python>
    <Retry/>
  </Process>
  <Process name="script" group="kinds" connection="warehouse" credentials="east" infer="false"
           transaction="false" tryCatch="false">
    <Outputs><Resource name="totals"/></Outputs>
    <Sql>SELECT 1 AS id</Sql>
    <WaitFor connection="east" every="1">SELECT 1</WaitFor>
    <Check name="no rows">SELECT 1 WHERE 0</Check>
    <Check name="no rows in east" connection="east">SELECT 1 WHERE 0</Check>
    <OutputTable name="main.summary" mode="replace" batchSize="50"/>
  </Process>
  <Process name="shared table" group="kinds" connection="warehouse" infer="false">
    <Sql>SELECT 1 AS id</Sql>
    <OutputTable name="shared_ids" shared="true"/>
  </Process>
  <Process name="erp.dbo.plain" group="kinds" infer="false"/>
  <Process name="procedure" group="kinds" procedure="dbo.load" targetGroup="tenants" infer="false"
           tryCatch="false" failOnReturnCode="true"/>
  <Process name="erp.dbo.strict" group="kinds" infer="false" failOnReturnCode="true"/>
  <Process name="etl.sales.plain.dtsx" group="kinds" connection="erp"/>
  <Process name="etl.sales.load.dtsx" group="kinds" connection="erp">
    <Package environment="production" loggingLevel="Verbose" use32BitRuntime="true">
      <Property path="\Package.Variables[User::Limit].Value" value="5"/>
    </Package>
  </Process>
  <Process Path="dbo.customers" Type="TABLE" group="kinds"/>
  <Process Path="pipeline" Type="ADF" group="kinds" DefaultWatermark="0" LogPropertyUpdates="true">
    <Requires><Input Path="dbo.customers"/></Requires>
    <Produces><Output Path="dbo.segments"/></Produces>
  </Process>

  <Process name="inferred" group="inference" connection="warehouse">
    <Sql>CREATE TABLE copy AS SELECT * FROM facts</Sql>
  </Process>
</Processes>
