"""Gives records named keys, binds a store to one environment, and tracks superseded batches."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import batched
from typing import Any

from alembic import op
from sqlalchemy import (
    Boolean,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    TableClause,
    Unicode,
    and_,
    bindparam,
    case,
    delete,
    false,
    func,
    literal,
    not_,
    select,
    table,
    type_coerce,
    update,
)
from sqlalchemy import column as column_clause

from orchestrator.store.columns import Key, Timestamp, column, unquoted
from orchestrator.store.migrations import v0002_records as records

revision = "0002"
down_revision = "0001"

_JOB_STATE_RENAMES = {
    "Doubt": "InDoubtExecution",
    "EarlierAttempts": "EarlierExecutionIds",
    "Sighting": "PollState",
}
#: By table, the new name of each old column.
_COLUMN_RENAMES = {
    "BatchProcess": {**_JOB_STATE_RENAMES, "PassOverReason": "SkipReason"},
    "BatchTarget": _JOB_STATE_RENAMES,
    "Dependency": {"GateNumber": "BarrierNumber"},
    "Execution": {
        "Orders": "ExecutionSpec",
        "Receipt": "RecoveryToken",
        "IsPassingFault": "IsTransientError",
        "Findings": "ExecutionResult",
    },
}
_PRIMARY_KEYS = {
    "Batch": ("BatchId",),
    "BatchProcess": ("BatchId", "ProcessId"),
    "BatchTarget": ("BatchId", "ProcessId", "TargetNumber"),
    "Execution": ("ExecutionId",),
    "ProcessDefinition": ("ProcessId", "DefinitionVersion"),
}
#: The number of values of a table's first key column that one query covers.
_KEYS_PER_QUERY = 200


def upgrade() -> None:
    schema = _get_schema()
    op.add_column(
        unquoted("Lease"), column("Environment", Unicode(400), nullable=True), schema=schema
    )
    op.add_column(
        unquoted("Batch"), column("SupersededByBatchId", Integer, nullable=True), schema=schema
    )
    _supersede_earlier_batches()
    op.create_index(
        "ix_batch_superseded",
        unquoted("Batch"),
        [unquoted("SupersededByBatchId"), unquoted("ProcessGroup")],
        schema=schema,
    )
    for name, column_type in (("RunRecord", Unicode()), ("SavedSeconds", Double())):
        op.add_column(
            unquoted("Execution"), column(name, column_type, nullable=True), schema=schema
        )
    for table_name, name in (("Alert", "PagePath"), ("AlertDelivery", "ReceiverName")):
        op.add_column(unquoted(table_name), column(name, Unicode(), nullable=True), schema=schema)
    _create_freshness_tables()
    op.create_table(
        unquoted("ViewLineage"),
        column("ScopeKey", Key(400), primary_key=True),
        column("Sources", Unicode()),
        schema=schema,
    )
    _rename_columns()
    _convert_records()
    _convert_disabled_reason()
    # The keys of these cache entries include an older analyzer version, so none can match again.
    op.execute(delete(_build_table("ParsedSql")))


def _create_freshness_tables() -> None:
    schema = _get_schema()
    process = Table(unquoted("Process"), MetaData(), column("ProcessId", Integer), schema=schema)
    op.create_table(
        unquoted("ResourceWrite"),
        column("ResourceWriteId", Integer, primary_key=True),
        column("ResourceKey", Unicode()),
        column("FqResourceName", Unicode()),
        column("ProcessId", Integer, ForeignKey(process.c[0])),
        column("ExecutionId", Integer),
        column("BatchId", Integer),
        column("Target", Key(400), nullable=True),
        column("Environment", Unicode(400), nullable=True),
        column("StartDateTime", Timestamp),
        column("EndDateTime", Timestamp),
        column("Outcome", Unicode(16)),
        column("IsSuperseded", Boolean),
        Index("ix_resource_write_current", "IsSuperseded", "ProcessId"),
        schema=schema,
    )
    op.create_table(
        unquoted("StaleResource"),
        column("ResourceDigest", Unicode(64), primary_key=True),
        schema=schema,
    )


def _supersede_earlier_batches() -> None:
    """Mark all but the latest batch of each group as superseded.

    Format 0001 can restart only the latest batch. Successful partial batches since the last full
    batch also stay current, since they may have staged rows.
    """
    names = "BatchId", "ProcessGroup", "Status", "Origin", "IsPartial", "SupersededByBatchId"
    batch = _build_table("Batch", *names)
    columns, connection = batch.c, op.get_bind()
    is_live = columns.Origin != "Backfill"
    latest_batches = select(func.max(columns.BatchId)).group_by(columns.ProcessGroup)
    for latest_id in connection.scalars(latest_batches).all():
        latest = batch.alias("latest").c
        group = select(latest.ProcessGroup).where(latest.BatchId == latest_id).scalar_subquery()
        last_full_batch = select(func.max(columns.BatchId)).where(
            columns.ProcessGroup == group, is_live, columns.IsPartial == false()
        )
        stays_current = and_(
            columns.BatchId > (connection.scalar(last_full_batch) or 0),
            is_live,
            columns.Status == "Done",
        )
        connection.execute(
            update(batch)
            .where(columns.ProcessGroup == group, columns.BatchId < latest_id, not_(stays_current))
            .values(SupersededByBatchId=latest_id)
        )


def _rename_columns() -> None:
    with _suspend_view_validation():
        for table_name, renames in _COLUMN_RENAMES.items():
            for old_name, new_name in renames.items():
                op.alter_column(
                    unquoted(table_name),
                    unquoted(old_name),
                    new_column_name=unquoted(new_name),
                    schema=_get_schema(),
                )


@contextmanager
def _suspend_view_validation() -> Iterator[None]:
    """Disable SQLite's validation of views within the block.

    Otherwise, renaming a column fails if a user's view selects from a dropped store view.
    """
    if op.get_bind().dialect.name != "sqlite":
        yield
        return
    op.execute("PRAGMA writable_schema = ON")
    try:
        yield
    finally:
        op.execute("PRAGMA writable_schema = OFF")


def _convert_records() -> None:
    for table_name, column_name, convert in (
        ("ProcessDefinition", "Definition", records.convert_definition),
        ("Batch", "Context", records.convert_batch_context),
        ("BatchProcess", "InDoubtExecution", records.convert_in_doubt_execution),
        ("BatchProcess", "PollState", records.convert_poll_state),
        ("BatchTarget", "InDoubtExecution", records.convert_in_doubt_execution),
        ("BatchTarget", "PollState", records.convert_poll_state),
        ("Execution", "ExecutionSpec", records.convert_execution_spec),
        ("Execution", "ExecutionResult", records.convert_execution_result),
    ):
        _convert_column(table_name, column_name, convert)
    _convert_recovery_tokens()


def _convert_recovery_tokens() -> None:
    """Convert the tokens in one statement, since nearly every execution may have one.

    A token of format 0001 has only numbers after its prefix, so it needs no escaping in JSON.
    """
    executions = _build_table("Execution", "RecoveryToken")
    token = type_coerce(executions.c.RecoveryToken, Unicode())
    has_prefix = token.startswith(records.UNTAGGED_ROWS_PREFIX)
    server_id = func.replace(token, records.UNTAGGED_ROWS_PREFIX, "", type_=Unicode())
    text = (
        literal('{"server_id":', Unicode())
        + case((server_id == "", "null"), else_='"' + server_id + '"')
        + case((has_prefix, ',"has_untagged_rows":true}'), else_=',"has_untagged_rows":false}')
    )
    op.execute(update(executions).where(token.is_not(None)).values(RecoveryToken=text))


def _convert_disabled_reason() -> None:
    """Reword the skip reason by which a disabled process is recognized."""
    jobs = _build_table("BatchProcess", "SkipReason")
    op.execute(
        update(jobs)
        .where(jobs.c.SkipReason == "Passed over: it is disabled.")
        .values(SkipReason="Skipped: the process is disabled.")
    )


def _convert_column(table_name: str, column_name: str, convert: Callable[[Any], Any]) -> None:
    """Replace each value in a JSON column, except NULL, with the result of `convert`.

    After one scan for the keys, it reads disjoint key ranges, so its time is linear in the table's
    size, and it holds only one range of records in memory.
    """
    key_names = _PRIMARY_KEYS[table_name]
    record_table = _build_table(table_name, *key_names, column_name)
    *keys, record = record_table.c
    statement = (
        update(record_table)
        .where(*(key == bindparam(f"key_{index}") for index, key in enumerate(keys)))
        .values({record: bindparam("record", type_=Unicode())})
    )
    connection = op.get_bind()
    first_keys = connection.scalars(select(keys[0]).where(record.is_not(None)).distinct())
    for chunk in batched(sorted(first_keys), _KEYS_PER_QUERY, strict=False):
        query = select(record, *keys).where(keys[0].between(chunk[0], chunk[-1]))
        rows = [
            {f"key_{index}": value for index, value in enumerate(key_values)}
            | {"record": json.dumps(convert(json.loads(text)), separators=(",", ":"))}
            for text, *key_values in connection.execute(query.where(record.is_not(None)))
        ]
        connection.execute(statement, rows)


def _build_table(name: str, *column_names: str) -> TableClause:
    return table(
        unquoted(name), *map(column_clause, map(unquoted, column_names)), schema=_get_schema()
    )


def _get_schema() -> str | None:
    return op.get_context().version_table_schema
