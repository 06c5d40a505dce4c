"""The store's tables in the current format, for building queries.

The migrations create the tables, with their indexes and constraints. See docs/reference/tables.md.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Unicode,
)

from orchestrator.databases.base import STORE_SCHEMA
from orchestrator.model.names import MAX_NAME_LENGTH
from orchestrator.store.columns import Key, Timestamp, Xml, column, unquoted

metadata = MetaData(schema=STORE_SCHEMA)

_NAME = Unicode(MAX_NAME_LENGTH)
_KEY = Key(MAX_NAME_LENGTH)
_STATUS = Unicode(16)
_TEXT = Unicode()


def _build_table(name: str, *contents: Any) -> Table:
    return Table(unquoted(name), metadata, *contents)


def _build_id_column(name: str) -> Column[Any]:
    return column(name, Integer, primary_key=True)


def _build_foreign_key_column(table: str, **options: Any) -> Column[Any]:
    return column(f"{table}Id", Integer, ForeignKey(f"{table}.{table}Id"), **options)


def _build_nullable_column(name: str, column_type: Any) -> Column[Any]:
    return column(name, column_type, nullable=True)


# Configuration

property_ = _build_table(
    "Property",
    column("PropertyName", Unicode(128), primary_key=True),
    column("PropertyValue", _TEXT),
    column("DataType", Unicode(128)),
    column("Description", Unicode(512)),
    _build_nullable_column("LeastValue", Double),
    _build_nullable_column("GreatestValue", Double),
)

process = _build_table(
    "Process",
    _build_id_column("ProcessId"),
    column("ProcessKey", _KEY),
    column("FqProcessName", _NAME),
    _build_nullable_column("DbName", _NAME),
    _build_nullable_column("SchemaName", _NAME),
    column("ProcessName", _NAME),
    column("ProcessType", _NAME),
    column("ProcessGroup", _KEY),
    column("Priority", Integer),
    column("LogLevel", Integer),
    column("IsEnabled", Boolean),
    column("IsRetired", Boolean),
    column("IsInferred", Boolean),
    column("DefinitionVersion", Integer),
    column("SourceFile", _TEXT),
    column("SourceLine", Integer),
    column("SourcePosition", Integer),
    column("Status", _STATUS),
    _build_nullable_column("LastStatusUpdate", Timestamp),
    _build_nullable_column("LatestExecutionId", Integer),
    _build_nullable_column("AvgDuration", Double),
    _build_nullable_column("BranchWeight", Double),
    _build_nullable_column("CurrentWatermark", _TEXT),
)

#: Rows never change, so a batch can keep using the versions that it started with.
process_definition = _build_table(
    "ProcessDefinition",
    _build_foreign_key_column("Process", primary_key=True),
    column("DefinitionVersion", Integer, primary_key=True),
    column("Definition", _TEXT),
    column("CreatedDateTime", Timestamp),
)

source_file = _build_table(
    "SourceFile",
    _build_id_column("SourceFileId"),
    column("ProcessFile", _TEXT),
    column("FilePath", _TEXT),
    column("Fingerprint", Unicode(64)),
)

#: The summary of each SQL text, so that it is parsed only once.
parsed_sql = _build_table(
    "ParsedSql", column("TextHash", Unicode(64), primary_key=True), column("Summary", _TEXT)
)

#: For each connection or target group, JSON with the direct sources of each view that is read.
view_lineage = _build_table(
    "ViewLineage", column("ScopeKey", _KEY, primary_key=True), column("Sources", _TEXT)
)

#: The definitions that usp__ConfigureProcess has queued.
configuration_request = _build_table(
    "ConfigurationRequest",
    _build_id_column("ConfigurationRequestId"),
    column("RequestDateTime", Timestamp),
    column("RequestedBy", _NAME),
    column("ProcessXml", _TEXT),
    column("Status", _STATUS),
    _build_nullable_column("ErrorMessage", _TEXT),
)

#: The connections on which `install-logging` has installed the logging routines.
logging_connection = _build_table(
    "LoggingConnection", column("ConnectionName", _KEY, primary_key=True)
)

resource = _build_table(
    "Resource",
    _build_id_column("ResourceId"),
    _build_foreign_key_column("Process"),
    column("ResourceKey", _TEXT),
    column("FqResourceName", _NAME),
    _build_nullable_column("DbName", _NAME),
    _build_nullable_column("SchemaName", _NAME),
    column("ResourceName", _NAME),
    column("IsInput", Boolean),
    column("IsShared", Boolean),
    _build_nullable_column("IndexRebuildMode", Integer),
)

#: Within one barrier of one group, every successor waits for every predecessor.
dependency = _build_table(
    "Dependency",
    column("ProcessGroup", _KEY, primary_key=True),
    column("BarrierNumber", Integer, primary_key=True),
    column("IsPredecessor", Boolean, primary_key=True),
    _build_foreign_key_column("Process", primary_key=True),
)

# Coordination

#: One row. Every transaction that changes a batch or the configuration locks it first.
lease = _build_table(
    "Lease",
    column("InstallationId", Unicode(32), primary_key=True),
    _build_nullable_column("Holder", _NAME),
    column("RenewedDateTime", Timestamp),
    column("LeaseSeconds", Double),
    column("Revision", BigInteger),
    # The ORCHESTRATOR_ENV that the store belongs to: empty for none, NULL until it is recorded.
    _build_nullable_column("Environment", _NAME),
)

service = _build_table(
    "Service",
    column("ServiceName", _KEY, primary_key=True),
    column("ServiceType", _STATUS),
    column("Slots", Integer),
    column("Queues", _TEXT),
    column("SoftwareVersion", Unicode(32)),
    column("HeartbeatDateTime", Timestamp),
)

# History

batch = _build_table(
    "Batch",
    _build_id_column("BatchId"),
    column("ProcessGroup", _KEY),
    column("Status", _STATUS),
    column("StartDateTime", Timestamp),
    _build_nullable_column("EndDateTime", Timestamp),
    column("RunNumber", Integer),
    column("RunStartDateTime", Timestamp),
    _build_nullable_column("StopStatus", _STATUS),
    column("Revision", BigInteger),
    column("SubmittedBy", _NAME),
    column("Origin", _STATUS),
    column("BatchDate", Unicode(10)),
    column("IsPartial", Boolean),
    column("Context", _TEXT),
    column("SprockitConfiguration", Xml),
    # No foreign key, since that batch may be purged first.
    _build_nullable_column("SupersededByBatchId", Integer),
)

batch_process = _build_table(
    "BatchProcess",
    _build_foreign_key_column("Batch", primary_key=True),
    _build_foreign_key_column("Process", primary_key=True),
    column("DefinitionVersion", Integer),
    column("DeclarationOrder", Integer),
    column("LogLevel", Integer),
    _build_nullable_column("SkipReason", _TEXT),
    _build_nullable_column("SkipNote", _TEXT),
    _build_nullable_column("StartWatermark", _TEXT),
    column("RetriesUsed", Integer),
    _build_nullable_column("NotBeforeDateTime", Timestamp),
    _build_nullable_column("InDoubtExecution", _TEXT),
    _build_nullable_column("EarlierExecutionIds", _TEXT),
    _build_nullable_column("PollState", _TEXT),
    column("Status", _STATUS),
    _build_nullable_column("LatestExecutionId", Integer),
)

#: The members of a process's target group, as they were when it first started in the batch.
batch_target = _build_table(
    "BatchTarget",
    _build_foreign_key_column("Batch", primary_key=True),
    _build_foreign_key_column("Process", primary_key=True),
    column("TargetNumber", Integer, primary_key=True),
    column("Target", _KEY),
    column("ConnectionName", _NAME),
    _build_nullable_column("DatabaseName", _NAME),
    _build_nullable_column("ExpectedSeconds", Double),
    _build_nullable_column("SkipNote", _TEXT),
    _build_nullable_column("StartWatermark", _TEXT),
    column("RetriesUsed", Integer),
    _build_nullable_column("NotBeforeDateTime", Timestamp),
    _build_nullable_column("InDoubtExecution", _TEXT),
    _build_nullable_column("EarlierExecutionIds", _TEXT),
    _build_nullable_column("PollState", _TEXT),
    column("Status", _STATUS),
    _build_nullable_column("LatestExecutionId", Integer),
)

target_watermark = _build_table(
    "TargetWatermark",
    _build_foreign_key_column("Process", primary_key=True),
    column("Target", _KEY, primary_key=True),
    column("CurrentWatermark", _TEXT),
)

handler = _build_table(
    "Handler",
    _build_id_column("HandlerId"),
    _build_foreign_key_column("Batch"),
    column("HandlerName", _NAME),
    _build_nullable_column("WorkerName", _KEY),
    column("Status", _STATUS),
    column("StartDateTime", Timestamp),
    _build_nullable_column("EndDateTime", Timestamp),
)

execution = _build_table(
    "Execution",
    _build_id_column("ExecutionId"),
    _build_foreign_key_column("Batch"),
    _build_foreign_key_column("Process"),
    _build_foreign_key_column("Handler", nullable=True),
    column("DefinitionVersion", Integer),
    column("ProcessType", _NAME),
    column("IsEnabled", Boolean),
    _build_nullable_column("Target", _KEY),
    column("TargetNumber", Integer),
    column("EndStatus", _STATUS),
    column("ReservedDateTime", Timestamp),
    _build_nullable_column("StartDateTime", Timestamp),
    _build_nullable_column("HeartbeatDateTime", Timestamp),
    _build_nullable_column("EndDateTime", Timestamp),
    column("IsStopRequested", Boolean),
    _build_nullable_column("ExecutionSpec", _TEXT),
    column("Effect", _STATUS),
    _build_nullable_column("RecoveryToken", _TEXT),
    _build_nullable_column("IsFenced", Boolean),
    _build_nullable_column("IsTransientError", Boolean),
    _build_nullable_column("UnconfirmedSince", Timestamp),
    _build_nullable_column("ErrorNumber", Integer),
    _build_nullable_column("ErrorMessage", _TEXT),
    _build_nullable_column("ExecutionConfiguration", Xml),
    _build_nullable_column("Watermark", _TEXT),
    _build_nullable_column("WatermarkDateTime", Timestamp),
    _build_nullable_column("OutputText", _TEXT),
    _build_nullable_column("ExecutionResult", _TEXT),
    _build_nullable_column("FollowOn", _TEXT),
    _build_nullable_column("RunRecord", _TEXT),
    # Not NULL only if the execution was skipped as unchanged.
    _build_nullable_column("SavedSeconds", Double),
)

#: No foreign key to the execution or the batch, since a current row outlives both.
resource_write = _build_table(
    "ResourceWrite",
    _build_id_column("ResourceWriteId"),
    column("ResourceKey", _TEXT),
    column("FqResourceName", _TEXT),
    _build_foreign_key_column("Process"),
    column("ExecutionId", Integer),
    column("BatchId", Integer),
    _build_nullable_column("Target", _KEY),
    _build_nullable_column("Environment", _NAME),
    column("StartDateTime", Timestamp),
    column("EndDateTime", Timestamp),
    column("Outcome", _STATUS),
    column("IsSuperseded", Boolean),
)

event = _build_table(
    "Event",
    _build_id_column("EventId"),
    _build_foreign_key_column("Batch"),
    _build_foreign_key_column("Execution", nullable=True),
    column("EventDateTime", Timestamp),
    column("Message", _TEXT),
    _build_nullable_column("RowsAffected", BigInteger),
    column("IsWarning", Boolean),
)

error = _build_table(
    "Error",
    _build_id_column("ErrorId"),
    _build_foreign_key_column("Execution"),
    column("ErrorDateTime", Timestamp),
    _build_nullable_column("ErrorNumber", Integer),
    _build_nullable_column("SqlState", Unicode(5)),
    column("ErrorMessage", _TEXT),
    _build_nullable_column("SourceDb", _TEXT),
    _build_nullable_column("SourceSchema", _TEXT),
    _build_nullable_column("SourceObject", _TEXT),
    _build_nullable_column("SourceLine", Integer),
)

# Unattended running

schedule = _build_table(
    "Schedule", column("ScheduleName", _KEY, primary_key=True), column("CheckedDateTime", Timestamp)
)

schedule_run = _build_table(
    "ScheduleRun",
    _build_id_column("ScheduleRunId"),
    column("ScheduleName", _KEY),
    column("DueDateTime", Timestamp),
    column("Outcome", _STATUS),
    _build_nullable_column("BatchId", Integer),
    _build_nullable_column("Message", _TEXT),
)

follow_on = _build_table(
    "FollowOn",
    column("ExecutionId", Integer, primary_key=True, autoincrement=False),
    _build_foreign_key_column("Batch"),
    column("ProcessGroup", _KEY),
    column("Status", _STATUS),
    _build_nullable_column("StartedBatchId", Integer),
    _build_nullable_column("ErrorMessage", _TEXT),
)

backfill_day = _build_table(
    "BackfillDay",
    column("BatchId", Integer, primary_key=True, autoincrement=False),
    column("ProcessGroup", _KEY),
    column("Signature", Unicode(64)),
    column("BatchDate", Unicode(10)),
)

deadline = _build_table(
    "Deadline",
    _build_foreign_key_column("Batch", primary_key=True),
    _build_foreign_key_column("Process", primary_key=True),
    column("DueDateTime", Timestamp),
)

alert = _build_table(
    "Alert",
    _build_id_column("AlertId"),
    column("AlertKey", _KEY),
    _build_nullable_column("BatchId", Integer),
    column("RaisedDateTime", Timestamp),
    column("Title", _TEXT),
    column("Cause", _TEXT),
    column("Remedy", _TEXT),
    _build_nullable_column("ClosedDateTime", Timestamp),
    _build_nullable_column("PagePath", _TEXT),
)

#: The resources that have stayed stale since their alert, by the SHA-256 digest of their keys.
stale_resource = _build_table(
    "StaleResource", column("ResourceDigest", Unicode(64), primary_key=True)
)

alert_delivery = _build_table(
    "AlertDelivery",
    _build_foreign_key_column("Alert", primary_key=True),
    column("Receiver", Unicode(16), primary_key=True),
    column("Attempts", Integer),
    column("NotBeforeDateTime", Timestamp),
    _build_nullable_column("SentDateTime", Timestamp),
    _build_nullable_column("ErrorMessage", _TEXT),
    _build_nullable_column("ReceiverName", _TEXT),
)

# Monitoring and maintenance

sql_activity = _build_table(
    "SqlActivity",
    _build_id_column("SqlActivityId"),
    column("SampleDateTime", Timestamp),
    column("IntervalSeconds", Double),
    _build_foreign_key_column("Execution", nullable=True),
    column("ConnectionName", _NAME),
    column("ChainDepth", Integer),
    column("SessionId", Integer),
    _build_nullable_column("SessionStatus", _NAME),
    _build_nullable_column("WaitType", _NAME),
    _build_nullable_column("WaitResource", _TEXT),
    _build_nullable_column("WaitSeconds", Double),
    _build_nullable_column("StatementText", _TEXT),
    _build_nullable_column("BlockingSessionId", Integer),
    # No foreign key, since that execution may be deleted first.
    _build_nullable_column("BlockingExecutionId", Integer),
    _build_nullable_column("BlockingLogin", _NAME),
    _build_nullable_column("BlockingApplication", _NAME),
    _build_nullable_column("BlockingStatus", _NAME),
    _build_nullable_column("BlockingStatementText", _TEXT),
)

ssis_performance_counters = _build_table(
    "SsisPerformanceCounters",
    _build_id_column("SsisPerformanceCounterId"),
    column("SampleDateTime", Timestamp),
    _build_foreign_key_column("Execution", nullable=True),
    column("CounterName", Unicode(128)),
    column("CounterValue", BigInteger),
)

index_maintenance_task = _build_table(
    "IndexMaintenanceTask",
    _build_id_column("IndexMaintenanceTaskId"),
    _build_foreign_key_column("Execution"),
    column("FqResourceName", _NAME),
    _build_nullable_column("IndexName", _NAME),
    _build_nullable_column("Fragmentation", Double),
    column("ActionTaken", _STATUS),
    column("StartDateTime", Timestamp),
    column("EndDateTime", Timestamp),
    _build_nullable_column("ErrorMessage", _TEXT),
)
