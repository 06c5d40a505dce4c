"""A dlt pipeline into PostgreSQL."""

import os
from collections.abc import Iterator
from typing import Any

import dlt
from dlt.extract import DltResource

from benchmarks.drivers import read_transfer

_BATCH_SIZE = 50_000
_CSV_BLOCK_BYTES = 16 * 2**20
_SETTINGS = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    # dlt loads files concurrently, each on its own connection.
    "DATA_WRITER__FILE_MAX_ITEMS": str(_BATCH_SIZE),
    "DATA_WRITER__COMPRESSION": "none",
}


def build_table_resource(transfer: dict[str, Any]) -> DltResource:
    from dlt.sources.sql_database import sql_table

    cursor = transfer["cursor"]
    return sql_table(
        transfer["source_url"],
        table=transfer["source"],
        backend="connectorx",
        backend_kwargs={"return_type": "arrow_stream"},
        chunk_size=_BATCH_SIZE,
        # An open range needs no deduplication at its boundary.
        incremental=cursor and dlt.sources.incremental(cursor, range_start="open"),
    )


def read_batches(path: str) -> Iterator[Any]:
    """Yield Arrow record batches, for which dlt skips its row-by-row normalization."""
    if path.endswith(".csv"):
        from pyarrow import csv

        yield from csv.open_csv(
            path,
            csv.ReadOptions(block_size=_CSV_BLOCK_BYTES),
            convert_options=csv.ConvertOptions(strings_can_be_null=True),
        )
    else:
        from pyarrow import parquet

        yield from parquet.ParquetFile(path).iter_batches(_BATCH_SIZE)


def import_file(path: str) -> Iterator[Any]:
    """Yield a marker that makes dlt load the file as it is, with the types of its first rows."""
    first_batch = next(read_batches(path))
    yield dlt.mark.with_file_import(path, path.rpartition(".")[2], hints=first_batch)


def main(transfer: dict[str, Any]) -> None:
    os.environ.update(_SETTINGS)
    if transfer["source_url"]:
        resource = build_table_resource(transfer)
    else:
        read_file = import_file if transfer["imports_file"] else read_batches
        resource = dlt.resource(read_file(transfer["source"]), name="file")
    schema, table = transfer["output_table"].split(".")
    disposition = transfer["mode"]
    if disposition == "merge":
        disposition = {"disposition": "merge", "strategy": "upsert"}
    resource.apply_hints(
        table_name=table, primary_key=transfer["key"], write_disposition=disposition
    )
    pipeline = dlt.pipeline(
        "transfer",
        pipelines_dir="pipelines",
        destination=dlt.destinations.postgres(transfer["destination_url"]),
        dataset_name=schema,
    )
    pipeline.run(resource, loader_file_format="parquet")


if __name__ == "__main__":
    main(read_transfer())
