"""A small run of the transfer benchmark, and a test that its check of the output can fail."""

import json
import subprocess
import sys

import pytest

from benchmarks.errors import EngineError
from benchmarks.transfers.columns import TableLayout
from benchmarks.transfers.data_set import SOURCE_TABLE, DataSet
from benchmarks.transfers.databases import PostgresqlDatabase
from benchmarks.transfers.engines import OUTPUT_SCHEMA, OUTPUT_TABLE, Transfer
from benchmarks.transfers.measurement import check_output_table
from benchmarks.workspace import REPOSITORY_ROOT


def test_a_small_copy_is_measured_beside_psql():
    options = "--cases copy --tables wide --rows 100 --engines orchestrator,psql --repeats 1 --json"
    command = [sys.executable, "-m", "benchmarks.transfers", *options.split()]

    output = subprocess.check_output(command, cwd=REPOSITORY_ROOT)

    (result,) = json.loads(output)["results"]
    ours, psql = result["engines"]["orchestrator"], result["engines"]["psql"]
    assert (result["rows"], result["columns"]) == (100, 60)
    assert ours["times_as_fast_as"] == {"psql": psql["seconds"] / ours["seconds"]}
    assert ours["peak_megabytes"] > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DELETE FROM {} WHERE id = 1", "has 9 rows instead of 10"),
        ("UPDATE {} SET price_2 = price_2 + 0.01 WHERE id = 1", "checksum .* differs"),
        ("ALTER TABLE {} DROP COLUMN price_2", "cannot be read"),
    ],
)
def test_a_wrong_output_table_is_detected(postgresql, tmp_path, change, message):
    database, layout = PostgresqlDatabase(postgresql), TableLayout(10)
    checksum = DataSet(database, tmp_path, layout, row_count=10).checksum
    transfer = Transfer(layout, database, SOURCE_TABLE, database)
    database.execute_sql(
        f"CREATE SCHEMA {OUTPUT_SCHEMA}", f"CREATE TABLE {OUTPUT_TABLE} AS TABLE {SOURCE_TABLE}"
    )
    check_output_table(transfer, checksum)

    database.execute_sql(change.format(OUTPUT_TABLE))

    with pytest.raises(EngineError, match=message):
        check_output_table(transfer, checksum)
