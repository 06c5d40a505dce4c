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
INSERT INTO "Alert" VALUES(1,'failed 17',4,'2027-01-08 01:23:10.327199','extract orders on west/west failed in batch 4 of group ''default''','division by zero. (script line 2)','Once it is mended, carry on with: orchestrator restart --batch 4','2027-01-08 01:23:10.327199');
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
INSERT INTO "Batch" VALUES(1,'scheduled','Done','2027-01-08 01:23:00.038695','2027-01-08 01:23:01.328397',1,'2027-01-08 01:23:00.038695',NULL,2,'schedule minutely','Schedule','2027-01-08',0,'{"parameters": {"project": {}, "given": {}, "given_by_process": {}, "built_in": {"batch_id": "1", "batch_start": "2027-01-08T01:23:00.038695+00:00", "batch_date": "2027-01-08"}, "from_settings": true}, "scopes": [{"warehouse": ["warehouse", "main", false, []], "east": ["east", "public", true, []], "west": ["west", "public", true, []], "regions": ["regions", "public", true, ["east", "west"]]}, [], {"regions": []}], "logging_connections": ["east", "west"], "retry": {"attempts": 0, "initial_interval": 1.0, "max_interval": 120.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "9b2ef0793d4742d992307d405f7a7b1e", "environment": null, "pools": {}, "due": "2027-01-08T01:23:00+00:00", "selection": [], "is_backfill": false, "follow_on_depth": 0}','<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="MaxConcurrentHandlers" value="3"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SprockitVersion" value="0.1.0"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/></Properties>');
INSERT INTO "Batch" VALUES(2,'default','Done','2027-01-08 01:23:03.111903','2027-01-08 01:23:04.421380',1,'2027-01-08 01:23:03.111903',NULL,2,'etl@example','Manual','2027-01-08',0,'{"parameters": {"project": {}, "given": {}, "given_by_process": {}, "built_in": {"batch_id": "2", "batch_start": "2027-01-08T01:23:03.111903+00:00", "batch_date": "2027-01-08"}, "from_settings": false}, "scopes": [{"warehouse": ["warehouse", "main", false, []], "east": ["east", "public", true, []], "west": ["west", "public", true, []], "regions": ["regions", "public", true, ["east", "west"]]}, [], {"regions": []}], "logging_connections": ["east", "west"], "retry": {"attempts": 0, "initial_interval": 1.0, "max_interval": 120.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "9b2ef0793d4742d992307d405f7a7b1e", "environment": null, "pools": {}, "due": "2027-01-08T01:23:03.111903+00:00", "selection": [], "is_backfill": false, "follow_on_depth": 0}','<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="MaxConcurrentHandlers" value="3"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SprockitVersion" value="0.1.0"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/></Properties>');
INSERT INTO "Batch" VALUES(3,'default','Done','2027-01-08 01:23:05.950040','2027-01-08 01:23:07.243948',1,'2027-01-08 01:23:05.950040',NULL,2,'etl@example','Manual','2027-01-08',0,'{"parameters": {"project": {}, "given": {}, "given_by_process": {}, "built_in": {"batch_id": "3", "batch_start": "2027-01-08T01:23:05.950040+00:00", "batch_date": "2027-01-08"}, "from_settings": false}, "scopes": [{"warehouse": ["warehouse", "main", false, []], "east": ["east", "public", true, []], "west": ["west", "public", true, []], "regions": ["regions", "public", true, ["east", "west"]]}, [], {"regions": []}], "logging_connections": ["east", "west"], "retry": {"attempts": 0, "initial_interval": 1.0, "max_interval": 120.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "9b2ef0793d4742d992307d405f7a7b1e", "environment": null, "pools": {}, "due": "2027-01-08T01:23:05.950040+00:00", "selection": [], "is_backfill": false, "follow_on_depth": 0}','<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="MaxConcurrentHandlers" value="3"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SprockitVersion" value="0.1.0"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/></Properties>');
INSERT INTO "Batch" VALUES(4,'default','Errored','2027-01-08 01:23:08.938976','2027-01-08 01:23:10.343450',1,'2027-01-08 01:23:08.938976',NULL,2,'etl@example','Manual','2027-01-08',0,'{"parameters": {"project": {}, "given": {}, "given_by_process": {}, "built_in": {"batch_id": "4", "batch_start": "2027-01-08T01:23:08.938976+00:00", "batch_date": "2027-01-08"}, "from_settings": false}, "scopes": [{"warehouse": ["warehouse", "main", false, []], "east": ["east", "public", true, []], "west": ["west", "public", true, []], "regions": ["regions", "public", true, ["east", "west"]]}, [], {"regions": []}], "logging_connections": ["east", "west"], "retry": {"attempts": 0, "initial_interval": 1.0, "max_interval": 120.0, "multiplier": 2.0, "on": null, "safe_to_repeat": false}, "installation_id": "9b2ef0793d4742d992307d405f7a7b1e", "environment": null, "pools": {}, "due": "2027-01-08T01:23:08.938976+00:00", "selection": [], "is_backfill": false, "follow_on_depth": 0}','<Properties><Property name="BatchTimeout" value="1425"/><Property name="DefaultIndexRebuildFragmentationThreshold" value="30"/><Property name="DefaultIndexRebuildMode" value="0"/><Property name="IndexMaintenanceLogLevel" value="1"/><Property name="LogRetentionPeriod" value="-1"/><Property name="MaxConcurrentHandlers" value="3"/><Property name="ProcessManagerAgentJobName" value="RunSprockit"/><Property name="ProcessManagerPollInterval" value="10"/><Property name="RollingAverageBatchCount" value="10"/><Property name="RollingAverageBatchDays" value="127"/><Property name="SprockitVersion" value="0.1.0"/><Property name="SqlActivityRetentionPeriod" value="14"/><Property name="SsisPerfmonRetentionPeriod" value="14"/></Properties>');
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
INSERT INTO "BatchProcess" VALUES(1,5,1,0,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Done',1);
INSERT INTO "BatchProcess" VALUES(2,1,1,0,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Done',5);
INSERT INTO "BatchProcess" VALUES(2,2,1,1,1,NULL,NULL,NULL,0,NULL,NULL,'[3]',NULL,'Done',3);
INSERT INTO "BatchProcess" VALUES(2,3,1,2,1,NULL,NULL,NULL,0,NULL,NULL,'[6]',NULL,'Done',6);
INSERT INTO "BatchProcess" VALUES(2,4,1,3,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Done',7);
INSERT INTO "BatchProcess" VALUES(3,1,1,0,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Done',11);
INSERT INTO "BatchProcess" VALUES(3,2,1,1,1,NULL,NULL,'2',0,NULL,NULL,'[9]',NULL,'Done',9);
INSERT INTO "BatchProcess" VALUES(3,3,1,2,1,NULL,NULL,NULL,0,NULL,NULL,'[12]',NULL,'Done',12);
INSERT INTO "BatchProcess" VALUES(3,4,1,3,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Done',13);
INSERT INTO "BatchProcess" VALUES(4,1,1,0,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Errored',17);
INSERT INTO "BatchProcess" VALUES(4,2,1,1,1,NULL,NULL,'4',0,NULL,NULL,'[15]',NULL,'Done',15);
INSERT INTO "BatchProcess" VALUES(4,3,1,2,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Blocked',NULL);
INSERT INTO "BatchProcess" VALUES(4,4,1,3,1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'Blocked',NULL);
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
INSERT INTO "BatchTarget" VALUES(2,1,1,'east/east','east','east',NULL,NULL,NULL,0,NULL,NULL,'[4]',NULL,'Done',4);
INSERT INTO "BatchTarget" VALUES(2,1,2,'west/west','west','west',NULL,NULL,NULL,0,NULL,NULL,'[5]',NULL,'Done',5);
INSERT INTO "BatchTarget" VALUES(3,1,1,'east/east','east','east',0.177356,NULL,'2',0,NULL,NULL,'[10]',NULL,'Done',10);
INSERT INTO "BatchTarget" VALUES(3,1,2,'west/west','west','west',0.173653,NULL,'102',0,NULL,NULL,'[11]',NULL,'Done',11);
INSERT INTO "BatchTarget" VALUES(4,1,1,'east/east','east','east',0.245224,NULL,'4',0,NULL,NULL,'[16]',NULL,'Done',16);
INSERT INTO "BatchTarget" VALUES(4,1,2,'west/west','west','west',0.226512,NULL,'104',0,NULL,NULL,'[17]',NULL,'Errored',17);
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
INSERT INTO "Dependency" VALUES('default',0,1,1);
INSERT INTO "Dependency" VALUES('default',0,0,3);
INSERT INTO "Dependency" VALUES('default',1,1,3);
INSERT INTO "Dependency" VALUES('default',1,0,4);
INSERT INTO "Dependency" VALUES('default',2,1,1);
INSERT INTO "Dependency" VALUES('default',2,0,3);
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
INSERT INTO "Error" VALUES(1,17,'2027-01-08 01:23:10.204395',22012,'22012','division by zero. (script line 2)','west',NULL,NULL,2);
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
INSERT INTO "Execution" VALUES(1,1,5,1,1,'Command',1,NULL,0,'Done','2027-01-08 01:23:00.446636','2027-01-08 01:23:00.446636',NULL,'2027-01-08 01:23:00.465366',0,NULL,'Complete',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "Execution" VALUES(3,2,2,3,1,'Sql',1,NULL,0,'Done','2027-01-08 01:23:04.023370','2027-01-08 01:23:04.023370','2027-01-08 01:23:04.100981','2027-01-08 01:23:04.202093',0,NULL,'Complete','735 1799371331.201113',0,NULL,NULL,NULL,NULL,'<Properties><Property name="SprockitProcessWatermark" value="2"/></Properties>','2','2027-01-08 01:23:04.065683','Rows for all_refunds: 2
',NULL,NULL);
INSERT INTO "Execution" VALUES(4,2,1,2,1,'Sql',1,'east/east',1,'Done','2027-01-08 01:23:04.051510','2027-01-08 01:23:04.051510','2027-01-08 01:23:04.145383','2027-01-08 01:23:04.228866',0,NULL,'Complete','736 1799371331.201113',0,NULL,NULL,NULL,NULL,'<Properties><Property name="SprockitProcessWatermark" value="2"/></Properties>','2','2027-01-08 01:23:04.085486','Rows for all_orders: 2
',NULL,NULL);
INSERT INTO "Execution" VALUES(5,2,1,4,1,'Sql',1,'west/west',2,'Done','2027-01-08 01:23:04.051510','2027-01-08 01:23:04.051510','2027-01-08 01:23:04.177671','2027-01-08 01:23:04.225163',0,NULL,'Complete','737 1799371331.201113',0,NULL,NULL,NULL,NULL,'<Properties><Property name="SprockitProcessWatermark" value="102"/></Properties>','102','2027-01-08 01:23:04.117905','Rows for all_orders: 2
',NULL,NULL);
INSERT INTO "Execution" VALUES(6,2,3,4,1,'Sql',1,NULL,0,'Done','2027-01-08 01:23:04.271539','2027-01-08 01:23:04.271539','2027-01-08 01:23:04.289351','2027-01-08 01:23:04.349680',0,NULL,'Complete',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'Rows for totals: 1
',NULL,NULL);
INSERT INTO "Execution" VALUES(7,2,4,4,1,'Command',1,NULL,0,'Done','2027-01-08 01:23:04.358610','2027-01-08 01:23:04.358610',NULL,'2027-01-08 01:23:04.368755',0,NULL,'Complete',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'Geladen: größer
',NULL,NULL);
INSERT INTO "Execution" VALUES(9,3,2,6,1,'Sql',1,NULL,0,'Done','2027-01-08 01:23:06.796914','2027-01-08 01:23:06.796914','2027-01-08 01:23:06.893572','2027-01-08 01:23:07.052198',0,NULL,'Complete','741 1799371331.201113',0,NULL,NULL,NULL,NULL,'<Properties><Property name="SprockitProcessWatermark" value="4"/></Properties>','4','2027-01-08 01:23:06.854484','Rows for all_refunds: 2
',NULL,NULL);
INSERT INTO "Execution" VALUES(10,3,1,5,1,'Sql',1,'east/east',1,'Done','2027-01-08 01:23:06.828976','2027-01-08 01:23:06.828976','2027-01-08 01:23:06.983564','2027-01-08 01:23:07.074200',0,NULL,'Complete','743 1799371331.201113',0,NULL,NULL,NULL,NULL,'<Properties><Property name="SprockitProcessWatermark" value="4"/></Properties>','4','2027-01-08 01:23:06.872626','Rows for all_orders: 2
',NULL,NULL);
INSERT INTO "Execution" VALUES(11,3,1,7,1,'Sql',1,'west/west',2,'Done','2027-01-08 01:23:06.828976','2027-01-08 01:23:06.828976','2027-01-08 01:23:06.932308','2027-01-08 01:23:07.055488',0,NULL,'Complete','742 1799371331.201113',0,NULL,NULL,NULL,NULL,'<Properties><Property name="SprockitProcessWatermark" value="104"/></Properties>','104','2027-01-08 01:23:06.871548','Rows for all_orders: 2
',NULL,NULL);
INSERT INTO "Execution" VALUES(12,3,3,7,1,'Sql',1,NULL,0,'Done','2027-01-08 01:23:07.107617','2027-01-08 01:23:07.107617','2027-01-08 01:23:07.117469','2027-01-08 01:23:07.178935',0,NULL,'Complete',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'Rows for totals: 1
',NULL,NULL);
INSERT INTO "Execution" VALUES(13,3,4,7,1,'Command',1,NULL,0,'Done','2027-01-08 01:23:07.186757','2027-01-08 01:23:07.186757',NULL,'2027-01-08 01:23:07.194723',0,NULL,'Complete',NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'Geladen: größer
',NULL,NULL);
INSERT INTO "Execution" VALUES(15,4,2,9,1,'Sql',1,NULL,0,'Done','2027-01-08 01:23:10.086711','2027-01-08 01:23:10.086711','2027-01-08 01:23:10.185862','2027-01-08 01:23:10.289206',0,NULL,'Complete','747 1799371331.201113',0,NULL,NULL,NULL,NULL,'<Properties><Property name="SprockitProcessWatermark" value="6"/></Properties>','6','2027-01-08 01:23:10.119813','Rows for all_refunds: 2
',NULL,NULL);
INSERT INTO "Execution" VALUES(16,4,1,8,1,'Sql',1,'east/east',1,'Done','2027-01-08 01:23:10.143881','2027-01-08 01:23:10.143881','2027-01-08 01:23:10.257173','2027-01-08 01:23:10.290993',0,NULL,'Complete','748 1799371331.201113',0,NULL,NULL,NULL,NULL,'<Properties><Property name="SprockitProcessWatermark" value="6"/></Properties>','6','2027-01-08 01:23:10.197952','Rows for all_orders: 2
',NULL,NULL);
INSERT INTO "Execution" VALUES(17,4,1,10,1,'Sql',1,'west/west',2,'Errored','2027-01-08 01:23:10.143881','2027-01-08 01:23:10.143881',NULL,'2027-01-08 01:23:10.204395',0,NULL,'RolledBack',NULL,0,NULL,NULL,22012,'division by zero. (script line 2)','<Properties><Property name="SprockitProcessWatermark" value="106"/></Properties>','106','2027-01-08 01:23:10.199816',NULL,NULL,NULL);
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
INSERT INTO "Handler" VALUES(1,1,'etl@example:20664',NULL,'Finished','2027-01-08 01:23:00.452084','2027-01-08 01:23:01.328397');
INSERT INTO "Handler" VALUES(2,2,'etl@example:20832',NULL,'Finished','2027-01-08 01:23:04.028186','2027-01-08 01:23:04.421380');
INSERT INTO "Handler" VALUES(3,2,'etl@example:20833',NULL,'Finished','2027-01-08 01:23:04.035359','2027-01-08 01:23:04.421380');
INSERT INTO "Handler" VALUES(4,2,'etl@example:20844',NULL,'Finished','2027-01-08 01:23:04.077937','2027-01-08 01:23:04.421380');
INSERT INTO "Handler" VALUES(5,3,'etl@example:21029',NULL,'Finished','2027-01-08 01:23:06.802931','2027-01-08 01:23:07.243948');
INSERT INTO "Handler" VALUES(6,3,'etl@example:21032',NULL,'Finished','2027-01-08 01:23:06.809912','2027-01-08 01:23:07.243948');
INSERT INTO "Handler" VALUES(7,3,'etl@example:21040',NULL,'Finished','2027-01-08 01:23:06.856304','2027-01-08 01:23:07.243948');
INSERT INTO "Handler" VALUES(8,4,'etl@example:21212',NULL,'Finished','2027-01-08 01:23:10.105638','2027-01-08 01:23:10.343450');
INSERT INTO "Handler" VALUES(9,4,'etl@example:21214',NULL,'Finished','2027-01-08 01:23:10.118558','2027-01-08 01:23:10.343450');
INSERT INTO "Handler" VALUES(10,4,'etl@example:21224',NULL,'Finished','2027-01-08 01:23:10.179644','2027-01-08 01:23:10.343450');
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
INSERT INTO "Lease" VALUES('9b2ef0793d4742d992307d405f7a7b1e',NULL,'2027-01-08 01:23:10.343450',30.0,17);
CREATE TABLE LoggingConnection (
	ConnectionName VARCHAR(400) NOT NULL, 
	PRIMARY KEY (ConnectionName)
);
INSERT INTO "LoggingConnection" VALUES('east');
INSERT INTO "LoggingConnection" VALUES('west');
CREATE TABLE ParsedSql (
	TextHash VARCHAR(64) NOT NULL, 
	Summary VARCHAR NOT NULL, 
	PRIMARY KEY (TextHash)
);
INSERT INTO "ParsedSql" VALUES('85b78133086f3fa1e7805f84306f802ee5d41fa05d3bf747b7a9617c8fb473bf','[["read",["all_orders"],1,"SELECT count(*) AS order_count FROM all_orders","","source",[],[],[]]]');
INSERT INTO "ParsedSql" VALUES('9ef285c5aa7b999c047ff5596c7d5f8ba1d8457258635bd3aadae0ecd66a2160','[["define",["public","log_orders_watermark"],1,"CREATE OR REPLACE PROCEDURE public.log_orders_watermark(IN execution_id integer) LANGUAGE plpgsql AS $procedure$ DECLARE max_id int := (SELECT max(id) FROM orders); BEGIN CALL sprockit.usp__LogExec...","procedure",null,[],["1"],[["call",["max"],4,"max_id int := (SELECT max(id) FROM orders)","function","optional",[],[],[]],["read",["orders"],4,null,"","source",[],[],[]],["call",["sprockit","usp__logexecutionproperty"],6,"CALL sprockit.usp__LogExecutionProperty(execution_id, ''SprockitProcessWatermark'', max_id)","procedure",null,[],[],[]]]]]');
INSERT INTO "ParsedSql" VALUES('6778546388890c69cb260c6ea2241cf8850df77fa21686af9837a6b92ef68c43','[["call",["log_refunds_watermark"],1,"CALL log_refunds_watermark(:sprockitExecutionId)","procedure",null,[],[],[]],["call",["cast"],2,"SELECT id FROM refunds WHERE id > CAST(:SprockitProcessWatermark AS int)","function","optional",[],[],[]],["read",["refunds"],2,null,"","source",[],[],[]]]');
INSERT INTO "ParsedSql" VALUES('769a3092403fb3b62c3fa348d72a76f502c1b3cea7bb4eb97d02cc59b9ff2180','[["call",["log_orders_watermark"],1,"CALL log_orders_watermark(:sprockitExecutionId)","procedure",null,[],[],[]],["call",["cast"],2,"SELECT id, 60 / quantity AS price FROM orders WHERE id > CAST(:SprockitProcessWatermark AS int)","function","optional",[],[],[]],["read",["orders"],2,null,"","source",[],[],[]]]');
INSERT INTO "ParsedSql" VALUES('3b9639a72ee254be64fe4fee8a40a4f024dd37e0db2ae6ac619d10ee2c22f8ec','[["define",["public","log_refunds_watermark"],1,"CREATE OR REPLACE PROCEDURE public.log_refunds_watermark(IN execution_id integer) LANGUAGE plpgsql AS $procedure$ DECLARE max_id int := (SELECT max(id) FROM refunds); BEGIN CALL sprockit.usp__LogEx...","procedure",null,[],["1"],[["call",["max"],4,"max_id int := (SELECT max(id) FROM refunds)","function","optional",[],[],[]],["read",["refunds"],4,null,"","source",[],[],[]],["call",["sprockit","usp__logexecutionproperty"],6,"CALL sprockit.usp__LogExecutionProperty(execution_id, ''SprockitProcessWatermark'', max_id)","procedure",null,[],[],[]]]]]');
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
INSERT INTO "Process" VALUES(1,'extract orders','extract orders',NULL,NULL,'extract orders','Sql','default',100,1,1,0,1,1,'processes/all.xml',2,0,'Errored','2027-01-08 01:23:10.343450',17,0.21129,0.295075,NULL);
INSERT INTO "Process" VALUES(2,'extract refunds','extract refunds',NULL,NULL,'extract refunds','Sql','default',100,1,1,0,1,1,'processes/all.xml',5,1,'Done','2027-01-08 01:23:10.343450',15,0.21216733333333335,0.21216733333333335,'6');
INSERT INTO "Process" VALUES(3,'count orders','count orders',NULL,NULL,'count orders','Sql','default',100,1,1,0,1,1,'processes/all.xml',8,2,'Blocked','2027-01-08 01:23:10.343450',12,0.0747295,0.083785,NULL);
INSERT INTO "Process" VALUES(4,'announce','announce',NULL,NULL,'announce','Command','default',100,1,1,0,0,1,'processes/all.xml',9,3,'Blocked','2027-01-08 01:23:10.343450',13,0.0090555000000000011,0.0090555000000000011,NULL);
INSERT INTO "Process" VALUES(5,'tick','tick',NULL,NULL,'tick','Command','scheduled',100,1,1,0,0,1,'processes/all.xml',10,4,'Done','2027-01-08 01:23:01.328397',1,0.01873,0.01873,NULL);
CREATE TABLE ProcessDefinition (
	ProcessId INTEGER NOT NULL, 
	DefinitionVersion INTEGER NOT NULL, 
	Definition VARCHAR NOT NULL, 
	CreatedDateTime DATETIME NOT NULL, 
	PRIMARY KEY (ProcessId, DefinitionVersion), 
	FOREIGN KEY(ProcessId) REFERENCES Process (ProcessId)
);
INSERT INTO "ProcessDefinition" VALUES(1,1,'{"name":"extract orders","kind":"Sql","body":"CALL log_orders_watermark(:sprockitExecutionId);\n        SELECT id, 60 / quantity AS price FROM orders WHERE id > CAST(:SprockitProcessWatermark AS int)","outputs":[["warehouse..all_orders",false,null]],"parameters":[["SprockitProcessWatermark","0",null]],"infer":true,"inferred":[["public.log_orders_watermark","public.orders"],[],[],[],true,false,false],"target_group":"regions","output_table":["warehouse","all_orders",false,1000]}','2027-01-08 01:22:15.002723');
INSERT INTO "ProcessDefinition" VALUES(2,1,'{"name":"extract refunds","kind":"Sql","body":"CALL log_refunds_watermark(:sprockitExecutionId);\n        SELECT id FROM refunds WHERE id > CAST(:SprockitProcessWatermark AS int)","outputs":[["warehouse..all_refunds",false,null]],"parameters":[["SprockitProcessWatermark","0",null]],"infer":true,"inferred":[["public.log_refunds_watermark","public.refunds"],[],[],[],true,false,false],"connection":"east","output_table":["warehouse","all_refunds",false,1000]}','2027-01-08 01:22:15.002723');
INSERT INTO "ProcessDefinition" VALUES(3,1,'{"name":"count orders","kind":"Sql","body":"SELECT count(*) AS order_count FROM all_orders","outputs":[["warehouse..totals",false,null]],"after":["extract orders"],"infer":true,"inferred":[["main.all_orders"],[],[],[],true,false,false],"connection":"warehouse","output_table":["warehouse","totals",true,1000]}','2027-01-08 01:22:15.002723');
INSERT INTO "ProcessDefinition" VALUES(4,1,'{"name":"announce","kind":"Command","body":"echo ''Geladen: gr\u00f6\u00dfer''","after":["count orders"]}','2027-01-08 01:22:15.002723');
INSERT INTO "ProcessDefinition" VALUES(5,1,'{"name":"tick","kind":"Command","body":"true","group":"scheduled"}','2027-01-08 01:22:15.002723');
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
INSERT INTO "Property" VALUES('MaxConcurrentHandlers','3','INT','Most processes running at once over the fleet, and a worker''s default concurrency.',1.0,32767.0);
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
INSERT INTO "Resource" VALUES(1,3,'warehouse.main.all_orders','main.all_orders',NULL,'main','all_orders',1,0,NULL);
INSERT INTO "Resource" VALUES(2,1,'warehouse.main.all_orders','warehouse..all_orders','warehouse','','all_orders',0,0,NULL);
INSERT INTO "Resource" VALUES(3,1,'regions.public.log_orders_watermark','public.log_orders_watermark',NULL,'public','log_orders_watermark',1,0,NULL);
INSERT INTO "Resource" VALUES(4,1,'east.public.log_orders_watermark','public.log_orders_watermark',NULL,'public','log_orders_watermark',1,0,NULL);
INSERT INTO "Resource" VALUES(5,1,'west.public.log_orders_watermark','public.log_orders_watermark',NULL,'public','log_orders_watermark',1,0,NULL);
INSERT INTO "Resource" VALUES(6,1,'regions.public.orders','public.orders',NULL,'public','orders',1,0,NULL);
INSERT INTO "Resource" VALUES(7,1,'east.public.orders','public.orders',NULL,'public','orders',1,0,NULL);
INSERT INTO "Resource" VALUES(8,1,'west.public.orders','public.orders',NULL,'public','orders',1,0,NULL);
INSERT INTO "Resource" VALUES(9,2,'warehouse.main.all_refunds','warehouse..all_refunds','warehouse','','all_refunds',0,0,NULL);
INSERT INTO "Resource" VALUES(10,2,'east.public.log_refunds_watermark','public.log_refunds_watermark',NULL,'public','log_refunds_watermark',1,0,NULL);
INSERT INTO "Resource" VALUES(11,2,'east.public.refunds','public.refunds',NULL,'public','refunds',1,0,NULL);
INSERT INTO "Resource" VALUES(12,3,'warehouse.main.totals','warehouse..totals','warehouse','','totals',0,0,NULL);
CREATE TABLE Schedule (
	ScheduleName VARCHAR(400) NOT NULL, 
	CheckedDateTime DATETIME NOT NULL, 
	PRIMARY KEY (ScheduleName)
);
INSERT INTO "Schedule" VALUES('minutely','2027-01-08 01:23:00.000000');
CREATE TABLE ScheduleRun (
	ScheduleRunId INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	ScheduleName VARCHAR(400) NOT NULL, 
	DueDateTime DATETIME NOT NULL, 
	Outcome VARCHAR(16) NOT NULL, 
	BatchId INTEGER, 
	Message VARCHAR
);
INSERT INTO "ScheduleRun" VALUES(1,'minutely','2027-01-08 01:23:00.000000','Started',1,NULL);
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
INSERT INTO "SourceFile" VALUES(1,'processes/all.xml','processes/all.xml','87cfedf19c66cc6554086327cfb47f8a5e0617ee289295462ba0bcdad0991ecf');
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
INSERT INTO "TargetWatermark" VALUES(1,'west/west','104');
INSERT INTO "TargetWatermark" VALUES(1,'east/east','6');
CREATE TABLE store_format (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT store_format_pkc PRIMARY KEY (version_num)
);
INSERT INTO "store_format" VALUES('0001');
CREATE UNIQUE INDEX ux_process_key ON Process (ProcessKey);
CREATE INDEX ix_resource_process ON Resource (ProcessId);
CREATE INDEX ix_batch_group ON Batch (ProcessGroup, BatchId);
CREATE UNIQUE INDEX ux_batch_running ON Batch (ProcessGroup) WHERE EndDateTime IS NULL;
CREATE INDEX ix_handler_batch ON Handler (BatchId);
CREATE INDEX ix_execution_batch ON Execution (BatchId, ExecutionId);
CREATE INDEX ix_execution_follow_on ON Execution (BatchId) WHERE FollowOn IS NOT NULL;
CREATE INDEX ix_execution_process ON Execution (ProcessId, ExecutionId);
CREATE INDEX ix_execution_unconfirmed ON Execution (UnconfirmedSince) WHERE UnconfirmedSince IS NOT NULL;
CREATE UNIQUE INDEX ux_execution_open ON Execution (ProcessId, TargetNumber) WHERE EndDateTime IS NULL;
CREATE INDEX ix_event_batch ON Event (BatchId, EventId);
CREATE INDEX ix_event_execution ON Event (ExecutionId);
CREATE INDEX ix_error_execution ON Error (ExecutionId);
CREATE INDEX ix_follow_on_batch ON FollowOn (BatchId);
CREATE INDEX ix_follow_on_status ON FollowOn (Status);
CREATE INDEX ix_backfill_day ON BackfillDay (BatchDate);
CREATE INDEX ix_alert_open ON Alert (AlertId) WHERE ClosedDateTime IS NULL;
CREATE UNIQUE INDEX ux_alert_key ON Alert (AlertKey);
CREATE INDEX ix_sql_activity_time ON SqlActivity (SampleDateTime);
CREATE INDEX ix_sql_activity_execution ON SqlActivity (ExecutionId, SampleDateTime);
CREATE INDEX ix_ssis_counters_time ON SsisPerformanceCounters (SampleDateTime);
CREATE INDEX ix_ssis_counters_execution ON SsisPerformanceCounters (ExecutionId);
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
INSERT INTO "sqlite_sequence" VALUES('Process',5);
INSERT INTO "sqlite_sequence" VALUES('SourceFile',1);
INSERT INTO "sqlite_sequence" VALUES('Resource',12);
INSERT INTO "sqlite_sequence" VALUES('Batch',4);
INSERT INTO "sqlite_sequence" VALUES('ScheduleRun',1);
INSERT INTO "sqlite_sequence" VALUES('Handler',10);
INSERT INTO "sqlite_sequence" VALUES('Execution',17);
INSERT INTO "sqlite_sequence" VALUES('Error',1);
INSERT INTO "sqlite_sequence" VALUES('Alert',1);
COMMIT;
