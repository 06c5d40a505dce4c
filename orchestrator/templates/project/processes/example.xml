<Processes xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
           xsi:noNamespaceSchemaLocation="../orchestrator.xsd">
  <!-- No order is written here: "announce" runs second because it reads what "greet" writes. -->
  <Process name="announce">
    <Inputs><Resource name="greetings"/></Inputs>
    <Command>echo "Batch $SPROCKIT_PARAM_BATCH_ID stored a greeting."</Command>
  </Process>

  <Process name="greet">
    <Outputs><Resource name="greetings"/></Outputs>
    <Sql>
      CREATE TABLE IF NOT EXISTS greetings (day TEXT, greeting TEXT);
      INSERT INTO greetings VALUES (:batch_date, :greeting);
    </Sql>
  </Process>
</Processes>
