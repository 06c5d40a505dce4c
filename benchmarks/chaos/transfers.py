"""The incremental copies and file loads of a chaos run, and the check of their tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.chaos.transfer_source import FILE_PATTERN, FILE_SOURCE, SOURCE_COLUMNS
from benchmarks.chaos.workload import CONNECTION, TargetDatabase
from benchmarks.graph import WorkloadGraph
from tests.support.process_xml import build_process

SOURCE_CONNECTION = "source"

_CURSORS = {"events": "id", "readings": "read_at", "accounts": "updated_at"}
_MERGE_KEYS = {"accounts": "id"}
#: Each source is transferred to one table for each value. With 0, the process creates the table,
#: with metadata columns. Otherwise the table exists, and a trigger delays each commit.
_COMMIT_SECONDS = (0, 0.6, 1.3)
_EXAMPLE_ROW_COUNT = 3

type Rows = Sequence[tuple[object, ...]]


class ChaosTransfer(NamedTuple):
    source: str
    #: The name of the output table, and of the process.
    table: str
    commit_seconds: float
    #: The process that it follows, so that the transfers are spread through a batch.
    predecessor: str

    @property
    def column_names(self) -> list[str]:
        return [column.split()[0] for column in SOURCE_COLUMNS[self.source].split(",")]

    def prepare_table(self, target: TargetDatabase) -> None:
        if self.commit_seconds:
            target.create_slow_table(self.table, SOURCE_COLUMNS[self.source], self.commit_seconds)

    def build_process_xml(self) -> str:
        if self.source == FILE_SOURCE:
            connection, body = CONNECTION, f'<Load file="{FILE_PATTERN}"/>'
        else:
            # With the default overlap, every run would read the whole of so small a table.
            cursor = _CURSORS[self.source]
            connection = SOURCE_CONNECTION
            body = f'<Copy table="{self.source}" cursor="{cursor}" overlapRows="1"/>'
        key = _MERGE_KEYS.get(self.source)
        attributes = f'mode="merge" key="{key}"' if key else 'mode="append"'
        if self.commit_seconds:
            attributes += ' metadataColumns="false"'
        body += f'<OutputTable connection="{CONNECTION}" name="public.{self.table}" {attributes}/>'
        return build_process(self.table, body, after=[self.predecessor], connection=connection)


def list_transfers(graph: WorkloadGraph) -> list[ChaosTransfer]:
    names = list(graph.nodes)
    return [
        ChaosTransfer(
            source, f"{source}_{index}", seconds, names[index * len(names) // len(_COMMIT_SECONDS)]
        )
        for index, seconds in enumerate(_COMMIT_SECONDS)
        for source in SOURCE_COLUMNS
    ]


def check_transferred_rows(table: str, source_rows: Rows, table_rows: Rows) -> Iterator[str]:
    """Yield a violation unless `table_rows` and `source_rows` are equal as multisets."""
    expected, actual = Counter(source_rows), Counter(table_rows)
    for description, rows in (("missing", expected - actual), ("surplus", actual - expected)):
        if rows:
            examples = list(rows)[:_EXAMPLE_ROW_COUNT]
            yield f"{table} has {rows.total()} {description} row(s), such as {examples}."
