"""Output tables as they were created before `sprockit_batch_start` existed."""

from hashlib import sha256


def create_legacy_table(project, url, name, columns_sql, values_sql, ids=(99, "other", 99)):
    """Create table `name` with one row, whose batch id, process and execution id are `ids`."""
    batch_id, process_name, execution_id = ids
    index_name = f"ix_sprockit_{sha256(name.encode()).hexdigest()[:16]}"
    for statement in (
        f"CREATE TABLE {name} ({columns_sql}, sprockit_batch_id int, sprockit_process varchar(99), "
        "sprockit_target varchar(99), sprockit_execution_id int)",
        f"CREATE INDEX {index_name} ON {name} (sprockit_execution_id)",
        f"INSERT INTO {name} VALUES "
        f"({values_sql}, {batch_id}, '{process_name}', NULL, {execution_id})",
    ):
        project.run_query(statement, url)
