PRAGMA journal_mode = wal;
BEGIN TRANSACTION;
CREATE TABLE Alert (
	AlertId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	AlertKey VARCHAR(400) NOT NULL, 
	BatchId INTEGER, 
	RaisedDateTime DATETIME NOT NULL, 
	Title VARCHAR NOT NULL, 
	Cause VARCHAR NOT NULL, 
	Remedy VARCHAR NOT NULL, 
	ClosedDateTime DATETIME
);
CREATE TABLE AlertDelivery (
	AlertId INTEGER NOT NULL, 
	Receiver VARCHAR(16) NOT NULL, 
	Attempts INTEGER NOT NULL, 
	NotBeforeDateTime DATETIME NOT NULL, 
	SentDateTime DATETIME, 
	ErrorMessage VARCHAR, 
	PRIMARY KEY (AlertId, Receiver), 
	FOREIGN KEY(AlertId) REFERENCES Alert (AlertId)
);
CREATE TABLE BackfillDay (
	BatchId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ProcessGroup VARCHAR(400) NOT NULL, 
	Signature VARCHAR(64) NOT NULL, 
	BatchDate VARCHAR(10) NOT NULL
);
CREATE TABLE Batch (
	BatchId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ProcessGroup VARCHAR(400) NOT NULL, 
	Status VARCHAR(16) NOT NULL, 
	StartDateTime DATETIME NOT NULL, 
	EndDateTime DATETIME, 
	RunNumber INTEGER NOT NULL, 
	RunStartDateTime DATETIME NOT NULL, 
	StopStatus VARCHAR(16), 
	Revision BIGINT NOT NULL, 
	SubmittedBy VARCHAR(400) NOT NULL, 
	Origin VARCHAR(16) NOT NULL, 
	BatchDate VARCHAR(10) NOT NULL, 
	IsPartial BOOLEAN NOT NULL, 
	Context VARCHAR NOT NULL, 
	SprockitConfiguration TEXT NOT NULL, 
	CONSTRAINT ck_batch_end CHECK ((Status = 'Running' AND EndDateTime IS NULL) OR (Status <> 'Running' AND EndDateTime IS NOT NULL))
);
INSERT INTO "Batch" VALUES(1,'default','Stopped','2027-01-08 04:36:13.730666','2027-01-08 04:36:13.772022',1,'2027-01-08 04:36:13.730666',NULL,2,'etl@example','Manual','2027-01-08',1,'{"parameters": {"project": {"region": "eu", "is_enabled": "true"}, "given": {"region": "us"}, "given_by_process": {"poll": {"region": "ch"}}, "built_in": {"batch_id": "1", "batch_start": "2027-01-08T04:36:13.730666+00:00", "batch_date": "2027-01-08"}, "from_settings": false}, "scopes": [{"warehouse": ["warehouse", "main", false, []], "east": ["east", "main", false, []], "erp": ["erp", "dbo", true, []], "regions": ["regions", "main", false, ["east"]], "tenants": ["tenants", "dbo", true, []]}, ["audit.*"], {"regions": [], "tenants": ["tenant_*"]}], "logging_connections": [], "retry": {"attempts": 1, "initial_interval": 1.0, "max_interval": 30.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "b51f6b50ae834b3280c4511139a05803", "environment": null, "pools": {"source": 2}, "due": "2027-01-08T04:36:13.730666+00:00", "selection": ["*"], "is_backfill": false, "follow_on_depth": 0}','<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="MaxConcurrentHandlers" value="4"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SprockitVersion" value="0.1.0"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/></Properties>');
CREATE TABLE BatchProcess (
	BatchId INTEGER NOT NULL, 
	ProcessId INTEGER NOT NULL, 
	DefinitionVersion INTEGER NOT NULL, 
	DeclarationOrder INTEGER NOT NULL, 
	LogLevel INTEGER NOT NULL, 
	PassOverReason VARCHAR, 
	SkipNote VARCHAR, 
	StartWatermark VARCHAR, 
	RetriesUsed INTEGER NOT NULL, 
	NotBeforeDateTime DATETIME, 
	Doubt VARCHAR, 
	EarlierAttempts VARCHAR, 
	Sighting VARCHAR, 
	Status VARCHAR(16) NOT NULL, 
	LatestExecutionId INTEGER, 
	PRIMARY KEY (BatchId, ProcessId), 
	FOREIGN KEY(BatchId) REFERENCES Batch (BatchId), 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId)
);
INSERT INTO "BatchProcess" VALUES(1,1,1,0,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Not ready',NULL);
INSERT INTO "BatchProcess" VALUES(1,2,1,1,1,NULL,NULL,NULL,0,NULL,'[3, "742", {"Rows": "gr\u00f6\u00dfer"}, "9"]',NULL,NULL,'Not ready',NULL);
INSERT INTO "BatchProcess" VALUES(1,3,1,2,1,NULL,NULL,NULL,0,NULL,NULL,NULL,'[1000.5, "a file ready.csv", {"ready.csv": ["digest", 1001.5]}]','Not ready',NULL);
CREATE TABLE BatchTarget (
	BatchId INTEGER NOT NULL, 
	ProcessId INTEGER NOT NULL, 
	TargetNumber INTEGER NOT NULL, 
	Target VARCHAR(400) NOT NULL, 
	ConnectionName VARCHAR(400) NOT NULL, 
	DatabaseName VARCHAR(400), 
	ExpectedSeconds DOUBLE, 
	SkipNote VARCHAR, 
	StartWatermark VARCHAR, 
	RetriesUsed INTEGER NOT NULL, 
	NotBeforeDateTime DATETIME, 
	Doubt VARCHAR, 
	EarlierAttempts VARCHAR, 
	Sighting VARCHAR, 
	Status VARCHAR(16) NOT NULL, 
	LatestExecutionId INTEGER, 
	PRIMARY KEY (BatchId, ProcessId, TargetNumber), 
	FOREIGN KEY(BatchId) REFERENCES Batch (BatchId), 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId)
);
INSERT INTO "BatchTarget" VALUES(1,1,1,'east','east',NULL,NULL,NULL,'7',0,NULL,'[5, "rows kept:743", {}, null]','[1]','[0, "", {}]','Errored',5);
CREATE TABLE ConfigurationRequest (
	ConfigurationRequestId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	RequestDateTime DATETIME NOT NULL, 
	RequestedBy VARCHAR(400) NOT NULL, 
	ProcessXml VARCHAR NOT NULL, 
	Status VARCHAR(16) NOT NULL, 
	ErrorMessage VARCHAR
);
CREATE TABLE Deadline (
	BatchId INTEGER NOT NULL, 
	ProcessId INTEGER NOT NULL, 
	DueDateTime DATETIME NOT NULL, 
	PRIMARY KEY (BatchId, ProcessId), 
	FOREIGN KEY(BatchId) REFERENCES Batch (BatchId), 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId)
);
CREATE TABLE Dependency (
	ProcessGroup VARCHAR(400) NOT NULL, 
	GateNumber INTEGER NOT NULL, 
	IsPredecessor BOOLEAN NOT NULL, 
	ProcessId INTEGER NOT NULL, 
	PRIMARY KEY (ProcessGroup, GateNumber, IsPredecessor, ProcessId), 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId)
);
INSERT INTO "Dependency" VALUES('kinds',0,1,4);
INSERT INTO "Dependency" VALUES('kinds',0,0,5);
CREATE TABLE Error (
	ErrorId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ExecutionId INTEGER NOT NULL, 
	ErrorDateTime DATETIME NOT NULL, 
	ErrorNumber INTEGER, 
	SqlState VARCHAR(5), 
	ErrorMessage VARCHAR NOT NULL, 
	SourceDb VARCHAR, 
	SourceSchema VARCHAR, 
	SourceObject VARCHAR, 
	SourceLine INTEGER, 
	FOREIGN KEY(ExecutionId) REFERENCES Execution (ExecutionId)
);
INSERT INTO "Error" VALUES(1,3,'2027-01-08 04:36:13.772022',NULL,NULL,'The heartbeat expired.',NULL,NULL,NULL,NULL);
INSERT INTO "Error" VALUES(2,4,'2027-01-08 04:36:13.772022',NULL,NULL,'The heartbeat expired.',NULL,NULL,NULL,NULL);
INSERT INTO "Error" VALUES(3,5,'2027-01-08 04:36:13.772022',NULL,NULL,'The heartbeat expired.',NULL,NULL,NULL,NULL);
CREATE TABLE Event (
	EventId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	BatchId INTEGER NOT NULL, 
	ExecutionId INTEGER, 
	EventDateTime DATETIME NOT NULL, 
	Message VARCHAR NOT NULL, 
	RowsAffected BIGINT, 
	IsWarning BOOLEAN NOT NULL, 
	FOREIGN KEY(BatchId) REFERENCES Batch (BatchId), 
	FOREIGN KEY(ExecutionId) REFERENCES Execution (ExecutionId)
);
CREATE TABLE Execution (
	ExecutionId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	BatchId INTEGER NOT NULL, 
	ProcessId INTEGER NOT NULL, 
	HandlerId INTEGER, 
	DefinitionVersion INTEGER NOT NULL, 
	ProcessType VARCHAR(400) NOT NULL, 
	IsEnabled BOOLEAN NOT NULL, 
	Target VARCHAR(400), 
	TargetNumber INTEGER NOT NULL, 
	EndStatus VARCHAR(16) NOT NULL, 
	ReservedDateTime DATETIME NOT NULL, 
	StartDateTime DATETIME, 
	HeartbeatDateTime DATETIME, 
	EndDateTime DATETIME, 
	IsStopRequested BOOLEAN NOT NULL, 
	Orders VARCHAR, 
	Effect VARCHAR(16) NOT NULL, 
	Receipt VARCHAR, 
	IsFenced BOOLEAN, 
	IsPassingFault BOOLEAN, 
	UnconfirmedSince DATETIME, 
	ErrorNumber INTEGER, 
	ErrorMessage VARCHAR, 
	ExecutionConfiguration TEXT, 
	Watermark VARCHAR, 
	WatermarkDateTime DATETIME, 
	OutputText VARCHAR, 
	Findings VARCHAR, 
	FollowOn VARCHAR, 
	CONSTRAINT ck_execution_end CHECK ((EndStatus IN ('Reserved', 'Running') AND EndDateTime IS NULL) OR (EndStatus NOT IN ('Reserved', 'Running') AND EndDateTime IS NOT NULL)), 
	FOREIGN KEY(BatchId) REFERENCES Batch (BatchId), 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId), 
	FOREIGN KEY(HandlerId) REFERENCES Handler (HandlerId)
);
INSERT INTO "Execution" VALUES(1,1,1,1,1,'Sql',1,NULL,0,'Skipped','2027-01-08 04:36:13.772022','2027-01-08 04:36:13.789571','2027-01-08 04:36:13.789585','2027-01-08 04:36:13.772022',0,NULL,'Nothing',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[[["east", null], ["erp", "tenant_1"]], null, 0]',NULL);
INSERT INTO "Execution" VALUES(2,1,3,1,1,'Command',1,NULL,0,'Skipped','2027-01-08 04:36:13.772022','2027-01-08 04:36:13.790292','2027-01-08 04:36:13.790298','2027-01-08 04:36:13.772022',0,NULL,'Nothing',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'[[], [1000.5, "a file ready.csv", {"ready.csv": ["digest", 1001.5]}], 5]',NULL);
INSERT INTO "Execution" VALUES(3,1,2,1,1,'Sql',1,NULL,0,'Lost','2027-01-08 04:36:13.772022','2027-01-08 04:36:13.790503','2027-01-08 04:36:13.790995','2027-01-08 04:36:13.772022',0,'["{\"name\":\"commit\",\"kind\":\"Sql\",\"body\":\"CREATE TABLE IF NOT EXISTS facts (id int)\",\"outputs\":[[\"facts\",false,2]],\"connection\":\"warehouse\",\"pools\":[\"source\"]}", null, 1, null, null, [], null, [[], 0, 100, 0, null]]','Unknown','742',0,NULL,'2027-01-08 04:36:13.772022',NULL,'The heartbeat expired.',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "Execution" VALUES(4,1,2,1,1,'Sql',1,NULL,0,'Lost','2027-01-08 04:36:13.772022','2027-01-08 04:36:13.802459','2027-01-08 04:36:13.802941','2027-01-08 04:36:13.772022',0,'["{\"name\":\"commit\",\"kind\":\"Sql\",\"body\":\"CREATE TABLE IF NOT EXISTS facts (id int)\",\"outputs\":[[\"facts\",false,2]],\"connection\":\"warehouse\",\"pools\":[\"source\"]}", null, 1, [3, "742", {"Rows": "gr\u00f6\u00dfer"}, "9"], null, [], null, [[["warehouse", "", "facts", 2]], 1, 30.0, 1, 10.0]]','Unknown','',1,NULL,'2027-01-08 04:36:13.772022',NULL,'The heartbeat expired.',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "Execution" VALUES(5,1,1,1,1,'Sql',1,'east',1,'Lost','2027-01-08 04:36:13.772022','2027-01-08 04:36:13.814053','2027-01-08 04:36:13.814732','2027-01-08 04:36:13.772022',0,'["{\"name\":\"fan out\",\"kind\":\"Sql\",\"body\":\"SELECT 1 AS id\",\"outputs\":[[\"warehouse..ids\",false,null]],\"target_group\":\"regions\",\"max_parallelism\":2,\"output_table\":[\"warehouse\",\"ids\",false,1000],\"waits\":[[\"ready.csv\",null,null,5.0,60.0]]}", "7", 1, [5, "rows kept:743", {}, null], ["east", null], [1], [0, "", {}], [[], 0, 100, 0, null]]','Unknown','rows kept:',1,1,'2027-01-08 04:36:13.772022',NULL,'The heartbeat expired.',NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE FollowOn (
	ExecutionId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	BatchId INTEGER NOT NULL, 
	ProcessGroup VARCHAR(400) NOT NULL, 
	Status VARCHAR(16) NOT NULL, 
	StartedBatchId INTEGER, 
	ErrorMessage VARCHAR, 
	FOREIGN KEY(BatchId) REFERENCES Batch (BatchId)
);
CREATE TABLE Handler (
	HandlerId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	BatchId INTEGER NOT NULL, 
	HandlerName VARCHAR(400) NOT NULL, 
	WorkerName VARCHAR(400), 
	Status VARCHAR(16) NOT NULL, 
	StartDateTime DATETIME NOT NULL, 
	EndDateTime DATETIME, 
	FOREIGN KEY(BatchId) REFERENCES Batch (BatchId)
);
INSERT INTO "Handler" VALUES(1,1,'handler',NULL,'Finished','2027-01-08 04:36:13.772922','2027-01-08 04:36:13.772022');
CREATE TABLE IndexMaintenanceTask (
	IndexMaintenanceTaskId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ExecutionId INTEGER NOT NULL, 
	FqResourceName VARCHAR(400) NOT NULL, 
	IndexName VARCHAR(400), 
	Fragmentation DOUBLE, 
	ActionTaken VARCHAR(16) NOT NULL, 
	StartDateTime DATETIME NOT NULL, 
	EndDateTime DATETIME NOT NULL, 
	ErrorMessage VARCHAR, 
	FOREIGN KEY(ExecutionId) REFERENCES Execution (ExecutionId)
);
CREATE TABLE Lease (
	InstallationId VARCHAR(32) NOT NULL, 
	Holder VARCHAR(400), 
	RenewedDateTime DATETIME NOT NULL, 
	LeaseSeconds DOUBLE NOT NULL, 
	Revision BIGINT NOT NULL, 
	PRIMARY KEY (InstallationId)
);
INSERT INTO "Lease" VALUES('b51f6b50ae834b3280c4511139a05803',NULL,'2027-01-08 04:36:13.753170',30.0,2);
CREATE TABLE LoggingConnection (
	ConnectionName VARCHAR(400) NOT NULL, 
	PRIMARY KEY (ConnectionName)
);
CREATE TABLE ParsedSql (
	TextHash VARCHAR(64) NOT NULL, 
	Summary VARCHAR NOT NULL, 
	PRIMARY KEY (TextHash)
);
INSERT INTO "ParsedSql" VALUES('f78652b0598b491662064b67c1b19585dbe8dc6cead95babdfe94afc23ba4c62','[["define",["facts"],1,"CREATE TABLE IF NOT EXISTS facts (id int)","table",null,[],[],[]]]');
INSERT INTO "ParsedSql" VALUES('a5b505cdb9bd7d05fd727b55f78fa76820cb9f5c23b9408998cf8d1cbe75fe3f','[]');
INSERT INTO "ParsedSql" VALUES('be48f0eedd453b18e2a64d95e2457a51e4a10b7da6853f00ee788b5a381a0f45','[["read",["facts"],1,"CREATE TABLE copy AS SELECT * FROM facts","","source",[],[],[]],["define",["copy"],1,null,"table",null,[],[],[]]]');
CREATE TABLE Process (
	ProcessId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ProcessKey VARCHAR(400) NOT NULL, 
	FqProcessName VARCHAR(400) NOT NULL, 
	DbName VARCHAR(400), 
	SchemaName VARCHAR(400), 
	ProcessName VARCHAR(400) NOT NULL, 
	ProcessType VARCHAR(400) NOT NULL, 
	ProcessGroup VARCHAR(400) NOT NULL, 
	Priority INTEGER NOT NULL, 
	LogLevel INTEGER NOT NULL, 
	IsEnabled BOOLEAN NOT NULL, 
	IsRetired BOOLEAN NOT NULL, 
	IsInferred BOOLEAN NOT NULL, 
	DefinitionVersion INTEGER NOT NULL, 
	SourceFile VARCHAR NOT NULL, 
	SourceLine INTEGER NOT NULL, 
	SourcePosition INTEGER NOT NULL, 
	Status VARCHAR(16) NOT NULL, 
	LastStatusUpdate DATETIME, 
	LatestExecutionId INTEGER, 
	AvgDuration DOUBLE, 
	BranchWeight DOUBLE, 
	CurrentWatermark VARCHAR
);
INSERT INTO "Process" VALUES(1,'fan out','fan out',NULL,NULL,'fan out','Sql','default',100,1,1,0,0,1,'processes/all.xml',3,0,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(2,'commit','commit',NULL,NULL,'commit','Sql','default',100,1,1,0,0,1,'processes/all.xml',8,1,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(3,'poll','poll',NULL,NULL,'poll','Command','default',100,1,1,0,0,1,'processes/all.xml',12,2,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(4,'command','command',NULL,NULL,'command','Command','kinds',5,0,0,0,0,1,'processes/all.xml',19,3,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(5,'python','python',NULL,NULL,'python','Python','kinds',100,1,1,0,0,1,'processes/all.xml',29,4,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(6,'script','script',NULL,NULL,'script','Sql','kinds',100,1,1,0,0,1,'processes/all.xml',35,5,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(7,'shared table','shared table',NULL,NULL,'shared table','Sql','kinds',100,1,1,0,0,1,'processes/all.xml',43,6,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(8,'erp.dbo.plain','erp.dbo.plain','erp','dbo','plain','Procedure','kinds',100,1,1,0,0,1,'processes/all.xml',47,7,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(9,'procedure','procedure',NULL,NULL,'procedure','Procedure','kinds',100,1,1,0,0,1,'processes/all.xml',49,8,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(10,'erp.dbo.strict','erp.dbo.strict','erp','dbo','strict','Procedure','kinds',100,1,1,0,0,1,'processes/all.xml',50,9,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(11,'etl.sales.plain.dtsx','etl.sales.plain.dtsx','etl','sales','plain.dtsx','Ssis','kinds',100,1,1,0,0,1,'processes/all.xml',51,10,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(12,'etl.sales.load.dtsx','etl.sales.load.dtsx','etl','sales','load.dtsx','Ssis','kinds',100,1,1,0,0,1,'processes/all.xml',52,11,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(13,'dbo.customers','dbo.customers',NULL,'dbo','customers','Object','kinds',100,1,1,0,0,1,'processes/all.xml',57,12,'Not ready',NULL,NULL,NULL,0.0,NULL);
INSERT INTO "Process" VALUES(14,'pipeline','pipeline',NULL,NULL,'pipeline','ADF','kinds',100,1,1,0,0,1,'processes/all.xml',58,13,'Not ready',NULL,NULL,NULL,1.0,NULL);
INSERT INTO "Process" VALUES(15,'inferred','inferred',NULL,NULL,'inferred','Sql','inference',100,1,1,0,1,1,'processes/all.xml',63,14,'Not ready',NULL,NULL,NULL,1.0,NULL);
CREATE TABLE ProcessDefinition (
	ProcessId INTEGER NOT NULL, 
	DefinitionVersion INTEGER NOT NULL, 
	Definition VARCHAR NOT NULL, 
	CreatedDateTime DATETIME NOT NULL, 
	PRIMARY KEY (ProcessId, DefinitionVersion), 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId)
);
INSERT INTO "ProcessDefinition" VALUES(1,1,'{"name":"fan out","kind":"Sql","body":"SELECT 1 AS id","outputs":[["warehouse..ids",false,null]],"target_group":"regions","max_parallelism":2,"output_table":["warehouse","ids",false,1000],"waits":[["ready.csv",null,null,5.0,60.0]]}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(2,1,'{"name":"commit","kind":"Sql","body":"CREATE TABLE IF NOT EXISTS facts (id int)","outputs":[["facts",false,2]],"connection":"warehouse","pools":["source"]}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(3,1,'{"name":"poll","kind":"Command","body":"echo $SPROCKIT_PARAM_REGION","waits":[["ready.csv",null,null,60,14400]]}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(4,1,'{"name":"command","kind":"Command","body":"echo ''gr\u00f6\u00dfer''","group":"kinds","inputs":["/data/gr\u00f6\u00dfer.csv"],"outputs":[["/data/out.csv",true,null]],"parameters":[["limit","10",null],["area",null,"region"]],"queue":"slow","deadline":"06:30","priority":5,"estimate_seconds":2.5,"timeout_seconds":90.0,"enabled":false,"when":"is_enabled","log_level":0,"retry":[["attempts",4],["initial_interval",2.0],["max_interval",8.0],["multiplier",3.0],["on","busy"]]}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(5,1,'{"name":"python","kind":"Python","body":"steps:step","group":"kinds","after":["command"],"retry":[]}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(6,1,'{"name":"script","kind":"Sql","body":"SELECT 1 AS id","group":"kinds","outputs":[["totals",false,null],["warehouse.main.summary",false,null]],"connection":"warehouse","credentials":"east","output_table":["warehouse","main.summary",true,50],"waits":[[null,"SELECT 1","east",1.0,14400]],"checks":[["no rows","SELECT 1 WHERE 0",null],["no rows in east","SELECT 1 WHERE 0","east"]],"transaction":false,"try_catch":false}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(7,1,'{"name":"shared table","kind":"Sql","body":"SELECT 1 AS id","group":"kinds","outputs":[["warehouse..shared_ids",true,null]],"connection":"warehouse","output_table":["warehouse","shared_ids",false,1000]}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(8,1,'{"name":"erp.dbo.plain","kind":"Procedure","body":"erp.dbo.plain","group":"kinds","is_resource":true}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(9,1,'{"name":"procedure","kind":"Procedure","body":"dbo.load","group":"kinds","is_resource":true,"target_group":"tenants","try_catch":false,"fail_on_return_code":true}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(10,1,'{"name":"erp.dbo.strict","kind":"Procedure","body":"erp.dbo.strict","group":"kinds","is_resource":true,"fail_on_return_code":true}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(11,1,'{"name":"etl.sales.plain.dtsx","kind":"Ssis","body":"etl.sales.plain.dtsx","group":"kinds","is_resource":true,"connection":"erp"}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(12,1,'{"name":"etl.sales.load.dtsx","kind":"Ssis","body":"etl.sales.load.dtsx","group":"kinds","is_resource":true,"connection":"erp","package":["production","Verbose",true,[["\\Package.Variables[User::Limit].Value","5"]]]}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(13,1,'{"name":"dbo.customers","kind":"Object","body":"dbo.customers","group":"kinds","is_resource":true}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(14,1,'{"name":"pipeline","kind":"ADF","body":"pipeline","group":"kinds","inputs":["dbo.customers"],"outputs":[["dbo.segments",true,null]],"parameters":[["SprockitProcessWatermark","0",null]],"is_resource":true,"log_property_updates":true}','2027-01-08 04:36:13.637631');
INSERT INTO "ProcessDefinition" VALUES(15,1,'{"name":"inferred","kind":"Sql","body":"CREATE TABLE copy AS SELECT * FROM facts","group":"inference","infer":true,"inferred":[["main.facts"],["main.copy"],[],[],true,false,false],"connection":"warehouse"}','2027-01-08 04:36:13.637631');
CREATE TABLE Property (
	PropertyName VARCHAR(128) NOT NULL, 
	PropertyValue VARCHAR NOT NULL, 
	DataType VARCHAR(128) NOT NULL, 
	Description VARCHAR(512) NOT NULL, 
	LeastValue DOUBLE, 
	GreatestValue DOUBLE, 
	PRIMARY KEY (PropertyName)
);
INSERT INTO "Property" VALUES('BatchTimeout','1425','FLOAT','Minutes after its start or restart at which a batch is stopped.',0.001,32767.0);
INSERT INTO "Property" VALUES('DefaultIndexRebuildFragmentationThreshold','30','FLOAT','Percent of fragmentation that an index may have without being maintained.',0.0,100.0);
INSERT INTO "Property" VALUES('DefaultIndexRebuildMode','0','INT','Index maintenance on outputs: 0 none, 1 reorganise, 2 rebuild.',0.0,2.0);
INSERT INTO "Property" VALUES('IndexMaintenanceLogLevel','1','INT','Index maintenance recorded: 0 failures, 1 work done, 2 every index examined.',0.0,2.0);
INSERT INTO "Property" VALUES('LogRetentionPeriod','-1','INT','Days of history kept; -1 keeps all.',-1.0,32767.0);
INSERT INTO "Property" VALUES('MaxConcurrentHandlers','4','INT','Most processes running at once over the fleet, and a worker''s default concurrency.',1.0,32767.0);
INSERT INTO "Property" VALUES('ProcessManagerAgentJobName','RunSprockit','NVARCHAR','The coordinator''s name in status and logs.',NULL,NULL);
INSERT INTO "Property" VALUES('ProcessManagerPollInterval','10','FLOAT','Seconds between activity samples, and before unclaimed work is published again.',0.01,32767.0);
INSERT INTO "Property" VALUES('RollingAverageBatchCount','10','INT','How many of a process''s latest successes make its average duration.',1.0,32767.0);
INSERT INTO "Property" VALUES('RollingAverageBatchDays','127','INT','Weekdays whose batches count in averages: add 1 for Sunday, 2 Monday ... 64 Saturday.',0.0,127.0);
INSERT INTO "Property" VALUES('SprockitVersion','0.1.0','NVARCHAR','The installed version.',NULL,NULL);
INSERT INTO "Property" VALUES('SqlActivityRetentionPeriod','14','INT','Days of SqlActivity kept; -1 keeps all.',-1.0,32767.0);
INSERT INTO "Property" VALUES('SsisPerfmonRetentionPeriod','14','INT','Days of SsisPerformanceCounters kept; -1 keeps all.',-1.0,32767.0);
CREATE TABLE Resource (
	ResourceId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ProcessId INTEGER NOT NULL, 
	ResourceKey VARCHAR NOT NULL, 
	FqResourceName VARCHAR(400) NOT NULL, 
	DbName VARCHAR(400), 
	SchemaName VARCHAR(400), 
	ResourceName VARCHAR(400) NOT NULL, 
	IsInput BOOLEAN NOT NULL, 
	IsShared BOOLEAN NOT NULL, 
	IndexRebuildMode INTEGER, 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId)
);
INSERT INTO "Resource" VALUES(1,15,'warehouse.main.copy','main.copy',NULL,'main','copy',0,0,NULL);
INSERT INTO "Resource" VALUES(2,15,'warehouse.main.facts','main.facts',NULL,'main','facts',1,0,NULL);
INSERT INTO "Resource" VALUES(3,4,'/data/grösser.csv','/data/größer.csv',NULL,NULL,'/data/größer.csv',1,0,NULL);
INSERT INTO "Resource" VALUES(4,4,'/data/out.csv','/data/out.csv',NULL,NULL,'/data/out.csv',0,1,NULL);
INSERT INTO "Resource" VALUES(5,6,'warehouse.main.totals','totals',NULL,NULL,'totals',0,0,NULL);
INSERT INTO "Resource" VALUES(6,6,'warehouse.main.summary','warehouse.main.summary','warehouse','main','summary',0,0,NULL);
INSERT INTO "Resource" VALUES(7,7,'warehouse.main.shared_ids','warehouse..shared_ids','warehouse','','shared_ids',0,1,NULL);
INSERT INTO "Resource" VALUES(8,14,'dbo.customers','dbo.customers',NULL,'dbo','customers',1,0,NULL);
INSERT INTO "Resource" VALUES(9,14,'dbo.segments','dbo.segments',NULL,'dbo','segments',0,1,NULL);
INSERT INTO "Resource" VALUES(10,1,'warehouse.main.ids','warehouse..ids','warehouse','','ids',0,0,NULL);
INSERT INTO "Resource" VALUES(11,2,'warehouse.main.facts','facts',NULL,NULL,'facts',0,0,2);
CREATE TABLE Schedule (
	ScheduleName VARCHAR(400) NOT NULL, 
	CheckedDateTime DATETIME NOT NULL, 
	PRIMARY KEY (ScheduleName)
);
CREATE TABLE ScheduleRun (
	ScheduleRunId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ScheduleName VARCHAR(400) NOT NULL, 
	DueDateTime DATETIME NOT NULL, 
	Outcome VARCHAR(16) NOT NULL, 
	BatchId INTEGER, 
	Message VARCHAR
);
CREATE TABLE Service (
	ServiceName VARCHAR(400) NOT NULL, 
	ServiceType VARCHAR(16) NOT NULL, 
	Slots INTEGER NOT NULL, 
	Queues VARCHAR NOT NULL, 
	SoftwareVersion VARCHAR(32) NOT NULL, 
	HeartbeatDateTime DATETIME NOT NULL, 
	PRIMARY KEY (ServiceName)
);
CREATE TABLE SourceFile (
	SourceFileId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ProcessFile VARCHAR NOT NULL, 
	FilePath VARCHAR NOT NULL, 
	Fingerprint VARCHAR(64) NOT NULL
);
INSERT INTO "SourceFile" VALUES(1,'processes/all.xml','processes/all.xml','2998b197e4e3af6d0fe9997e36e2ff8fb18de77f45ea999e8994860033182219');
CREATE TABLE SqlActivity (
	SqlActivityId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	SampleDateTime DATETIME NOT NULL, 
	IntervalSeconds DOUBLE NOT NULL, 
	ExecutionId INTEGER, 
	ConnectionName VARCHAR(400) NOT NULL, 
	ChainDepth INTEGER NOT NULL, 
	SessionId INTEGER NOT NULL, 
	SessionStatus VARCHAR(400), 
	WaitType VARCHAR(400), 
	WaitResource VARCHAR, 
	WaitSeconds DOUBLE, 
	StatementText VARCHAR, 
	BlockingSessionId INTEGER, 
	BlockingExecutionId INTEGER, 
	BlockingLogin VARCHAR(400), 
	BlockingApplication VARCHAR(400), 
	BlockingStatus VARCHAR(400), 
	BlockingStatementText VARCHAR, 
	FOREIGN KEY(ExecutionId) REFERENCES Execution (ExecutionId)
);
CREATE TABLE SsisPerformanceCounters (
	SsisPerformanceCounterId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	SampleDateTime DATETIME NOT NULL, 
	ExecutionId INTEGER, 
	CounterName VARCHAR(128) NOT NULL, 
	CounterValue BIGINT NOT NULL, 
	FOREIGN KEY(ExecutionId) REFERENCES Execution (ExecutionId)
);
CREATE TABLE TargetWatermark (
	ProcessId INTEGER NOT NULL, 
	Target VARCHAR(400) NOT NULL, 
	CurrentWatermark VARCHAR NOT NULL, 
	PRIMARY KEY (ProcessId, Target), 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId)
);
CREATE TABLE store_format (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT store_format_pkc PRIMARY KEY (version_num)
);
INSERT INTO "store_format" VALUES('0001');
CREATE UNIQUE INDEX ux_process_key ON Process (ProcessKey);
CREATE INDEX ix_resource_process ON Resource (ProcessId);
CREATE UNIQUE INDEX ux_batch_running ON Batch (ProcessGroup) WHERE EndDateTime IS NULL;
CREATE INDEX ix_batch_group ON Batch (ProcessGroup, BatchId);
CREATE INDEX ix_handler_batch ON Handler (BatchId);
CREATE INDEX ix_execution_batch ON Execution (BatchId, ExecutionId);
CREATE INDEX ix_execution_unconfirmed ON Execution (UnconfirmedSince) WHERE UnconfirmedSince IS NOT NULL;
CREATE INDEX ix_execution_process ON Execution (ProcessId, ExecutionId);
CREATE INDEX ix_execution_follow_on ON Execution (BatchId) WHERE FollowOn IS NOT NULL;
CREATE UNIQUE INDEX ux_execution_open ON Execution (ProcessId, TargetNumber) WHERE EndDateTime IS NULL;
CREATE INDEX ix_event_batch ON Event (BatchId, EventId);
CREATE INDEX ix_event_execution ON Event (ExecutionId);
CREATE INDEX ix_error_execution ON Error (ExecutionId);
CREATE INDEX ix_follow_on_status ON FollowOn (Status);
CREATE INDEX ix_follow_on_batch ON FollowOn (BatchId);
CREATE INDEX ix_backfill_day ON BackfillDay (BatchDate);
CREATE UNIQUE INDEX ux_alert_key ON Alert (AlertKey);
CREATE INDEX ix_alert_open ON Alert (AlertId) WHERE ClosedDateTime IS NULL;
CREATE INDEX ix_sql_activity_time ON SqlActivity (SampleDateTime);
CREATE INDEX ix_sql_activity_execution ON SqlActivity (ExecutionId, SampleDateTime);
CREATE INDEX ix_ssis_counters_execution ON SsisPerformanceCounters (ExecutionId);
CREATE INDEX ix_ssis_counters_time ON SsisPerformanceCounters (SampleDateTime);
CREATE INDEX ix_index_maintenance_execution ON IndexMaintenanceTask (ExecutionId);
CREATE VIEW uvw_Process AS SELECT main.Process.ProcessId, main.Process.ProcessKey, main.Process.FqProcessName, main.Process.DbName, main.Process.SchemaName, main.Process.ProcessName, main.Process.ProcessType, main.Process.ProcessGroup, main.Process.Priority, main.Process.LogLevel, main.Process.IsEnabled, main.Process.IsRetired, main.Process.IsInferred, main.Process.DefinitionVersion, main.Process.SourceFile, main.Process.SourceLine, main.Process.SourcePosition, main.Process.Status, main.Process.LastStatusUpdate, main.Process.LatestExecutionId, main.Process.AvgDuration, main.Process.BranchWeight, main.Process.CurrentWatermark, main.Execution.StartDateTime AS LatestStartDateTime, main.Execution.EndDateTime AS LatestEndDateTime, main.Execution.EndStatus AS LatestEndStatus, main.Execution.ErrorMessage AS LatestErrorMessage 
FROM main.Process LEFT OUTER JOIN main.Execution ON main.Execution.ExecutionId = main.Process.LatestExecutionId 
WHERE main.Process.IsRetired = 0;
CREATE VIEW uvw_Resource AS SELECT main.Resource.ResourceId, main.Resource.ProcessId, main.Resource.ResourceKey, main.Resource.FqResourceName, main.Resource.DbName, main.Resource.SchemaName, main.Resource.ResourceName, main.Resource.IsInput, main.Resource.IsShared, main.Resource.IndexRebuildMode, main.Process.FqProcessName, main.Process.ProcessGroup 
FROM main.Resource JOIN main.Process ON main.Process.ProcessId = main.Resource.ProcessId;
CREATE VIEW uvw_Batch AS SELECT main.Batch.BatchId, main.Batch.ProcessGroup, main.Batch.Status, main.Batch.StartDateTime, main.Batch.EndDateTime, main.Batch.SubmittedBy, main.Batch.Origin, main.Batch.BatchDate, (SELECT count(*) AS count_1 
FROM main.BatchProcess 
WHERE main.BatchProcess.BatchId = main.Batch.BatchId AND coalesce(main.BatchProcess.PassOverReason, '') != 'Not selected') AS ProcessCount, (SELECT count(*) AS count_2 
FROM main.BatchProcess 
WHERE main.BatchProcess.BatchId = main.Batch.BatchId AND coalesce(main.BatchProcess.PassOverReason, '') != 'Not selected' AND main.BatchProcess.Status = 'Done') AS DoneCount, (SELECT count(*) AS count_3 
FROM main.BatchProcess 
WHERE main.BatchProcess.BatchId = main.Batch.BatchId AND coalesce(main.BatchProcess.PassOverReason, '') != 'Not selected' AND main.BatchProcess.Status = 'Errored') AS ErroredCount, (SELECT count(*) AS count_4 
FROM main.BatchProcess 
WHERE main.BatchProcess.BatchId = main.Batch.BatchId AND coalesce(main.BatchProcess.PassOverReason, '') != 'Not selected' AND main.BatchProcess.Status = 'Blocked') AS BlockedCount 
FROM main.Batch;
CREATE VIEW uvw_ProcessDependency AS SELECT DISTINCT predecessor.ProcessId AS PredecessorId, predecessor.FqProcessName AS PredecessorFqName, predecessor.Status AS PredecessorStatus, successor.ProcessId AS SuccessorId, successor.FqProcessName AS SuccessorFqName, successor.Status AS SuccessorStatus 
FROM main.Dependency AS gate_in JOIN main.Dependency AS gate_out ON gate_in.ProcessGroup = gate_out.ProcessGroup AND gate_in.GateNumber = gate_out.GateNumber JOIN main.Process AS predecessor ON predecessor.ProcessId = gate_in.ProcessId JOIN main.Process AS successor ON successor.ProcessId = gate_out.ProcessId 
WHERE gate_in.IsPredecessor = 1 AND gate_out.IsPredecessor = 0;
CREATE VIEW Reservation AS SELECT main.Execution.ProcessId, main.Execution.Target, main.Execution.ExecutionId, main.Execution.HandlerId 
FROM main.Execution 
WHERE main.Execution.EndDateTime IS NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('Process',15);
INSERT INTO "sqlite_sequence" VALUES('SourceFile',1);
INSERT INTO "sqlite_sequence" VALUES('Resource',11);
INSERT INTO "sqlite_sequence" VALUES('Batch',1);
INSERT INTO "sqlite_sequence" VALUES('Handler',1);
INSERT INTO "sqlite_sequence" VALUES('Execution',5);
INSERT INTO "sqlite_sequence" VALUES('Error',3);
COMMIT;
