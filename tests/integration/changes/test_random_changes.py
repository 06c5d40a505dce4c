"""After random outside changes, a batch that skips unchanged work equals a full rebuild."""

import os
import random
import threading
from contextlib import contextmanager, suppress

import pytest
from sqlalchemy.exc import DBAPIError

from tests.support.inline_batches import build_sql_process

#: Set the variable to run more seeds.
SEEDS = range(int(os.environ.get("SKIP_SEED_COUNT", "2")))
ROUND_COUNT, SOURCE_COUNT, PROCESS_COUNT = 6, 3, 6
QUERIES = (
    "SELECT id, v + {k} AS v FROM {0}",
    "SELECT id, v FROM {0} WHERE id > {k}",
    "SELECT id % 3 AS id, sum(v) % 50 + {k} AS v FROM {0} GROUP BY id % 3",
    "SELECT DISTINCT x.id, (x.v + y.v + {k}) % 50 AS v FROM {0} x JOIN {1} y ON x.id = y.id",
    "SELECT id, v FROM {0} UNION SELECT id, {k} FROM {1}",
)


class RandomWarehouse:
    """Tables t0, t1, ... of which the first are sources. Each table tN has a view vN."""

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.tables = [f"t{index}" for index in range(SOURCE_COUNT + PROCESS_COUNT)]
        self.queries, self.processes, self._column_count = {}, {}, 0
        for table in self.tables:
            project.run_sql(f"CREATE TABLE {table} (id int, v int)")
            project.run_sql(f"CREATE VIEW {table.replace('t', 'v')} AS SELECT id, v FROM {table}")
        project.run_sql("CREATE TABLE failures (name varchar(9))")
        for table in self.tables[:SOURCE_COUNT] * 4:
            project.run_sql(self._build_insert(table))
        for table in self.tables[SOURCE_COUNT:]:
            self._edit_process(table)
        project.configure(*self.processes.values())

    def apply_random_change(self):
        project, table = self.project, self.random.choice(self.tables)
        match self.random.randrange(10):
            case 0 if table in self.queries:
                self._edit_process(table)
                project.configure(*self.processes.values())
            case 1:
                view, limit = table.replace("t", "v"), self.random.randrange(3, 9)
                create_sql = f"CREATE VIEW {view} AS SELECT id, v FROM {table} WHERE id < {limit}"
                project.run_sql(f"DROP VIEW {view}", create_sql)
            case 2:
                self._column_count += 1
                project.run_sql(f"ALTER TABLE {table} ADD c{self._column_count} int")
            case 3:
                project.run_sql(f"INSERT INTO failures VALUES ('{table}')")
            case 4:
                project.run_sql(self._build_clear(table))
            case _:
                project.run_sql(self.build_random_write())

    def build_random_write(self):
        table, key = self.random.choice(self.tables), self.random.randrange(6)
        return self.random.choice(
            [
                self._build_insert(table),
                f"UPDATE {table} SET v = 9 - v WHERE id >= {key}",
                f"DELETE FROM {table} WHERE id = {key}",
            ]
        )

    @contextmanager
    def write_concurrently(self, write_count):
        """Commit writes at random times during the block."""
        writes = [
            (self.random.uniform(0, 0.03), self.build_random_write()) for _ in range(write_count)
        ]
        is_finished = threading.Event()

        def run_writes():
            for delay_seconds, sql in writes:
                if not is_finished.wait(delay_seconds):
                    # The server may choose this session as the victim of a deadlock.
                    with suppress(DBAPIError):
                        self.project.run_sql(sql)

        thread = threading.Thread(target=run_writes)
        thread.start()
        try:
            yield
        finally:
            is_finished.set()
            thread.join()

    def assert_tables_equal_a_full_rebuild(self):
        """By induction, every table does if each equals its query on the tables before it."""
        for table, query in self.queries.items():
            assert self.project.run_sql(f"SELECT id, v FROM {table}") == self.project.run_sql(query)

    def _edit_process(self, table):
        choose = self.random.choice
        earlier = self.tables[: self.tables.index(table)]
        inputs = (choose(earlier).replace("t", choose("ttv")) for _ in range(2))
        query = self.queries[table] = choose(QUERIES).format(*inputs, k=self.random.randrange(3))
        self.processes[table] = build_sql_process(
            table,
            f"{self._build_clear(table)}; INSERT INTO {table} (id, v) {query}",
            # Without a transaction, a failure leaves the table changed.
            f'transaction="{choose(["true", "true", "false"])}"',
            f"<Check name='injected'>SELECT * FROM failures WHERE name = '{table}'</Check>",
        )

    def _build_insert(self, table):
        row = self.random.randrange(6), self.random.randrange(9)
        return f"INSERT INTO {table} (id, v) VALUES {row}"

    def _build_clear(self, table):
        can_truncate = self.project.dialect != "sqlite" and self.random.random() < 0.5
        return f"TRUNCATE TABLE {table}" if can_truncate else f"DELETE FROM {table}"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "dialect", ["sqlite", "postgresql", pytest.param("sqlserver", marks=pytest.mark.timeout(900))]
)
def test_tables_equal_a_full_rebuild(create_project, dialect, seed):
    project = create_project(db=dialect)
    warehouse, skipped_count = RandomWarehouse(project, seed), 0
    for _ in range(ROUND_COUNT):
        for _ in range(warehouse.random.randrange(3)):
            warehouse.apply_random_change()
        with warehouse.write_concurrently(warehouse.random.randrange(5)):
            project.run_batch()
        project.run_sql("DELETE FROM failures")
        skipped_count += PROCESS_COUNT - len(project.run_batch())
        warehouse.assert_tables_equal_a_full_rebuild()
    assert skipped_count > 0
