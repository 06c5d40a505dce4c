"""The tables and files that the transfers read, and the writers that change them during a run."""

import itertools
import random
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from tests.support.servers import PostgresqlTestServer

FILE_SOURCE = "deliveries"
FILE_PATTERN = f"{FILE_SOURCE}/*.csv"

#: The column definitions of each source table, and of the files.
SOURCE_COLUMNS = {
    "events": "id bigint, amount int",
    "readings": "read_at timestamp, sensor int",
    "accounts": "id bigint, balance int, updated_at timestamp",
    FILE_SOURCE: "file_number int, line_number int",
}

# The timestamps come from a sequence, so that a step of the clock does not affect them. Five
# consecutive values tie, and each increment exceeds the margin that a copy allows for late commits.
_SCHEMA = """
CREATE SEQUENCE ids;
CREATE SEQUENCE ticks;
CREATE FUNCTION get_next_timestamp() RETURNS timestamp
RETURN timestamp '1950-01-01' + nextval('ticks') / 5 * interval '2 hours';
"""
# `readings` has no key, and some of its rows are identical.
_CHANGES = (
    "INSERT INTO events SELECT nextval('ids'), random() * 1000 FROM generate_series(1, 3)",
    "INSERT INTO readings SELECT get_next_timestamp(), random() * 2 FROM generate_series(1, 3)",
    """INSERT INTO accounts
    SELECT nextval('ids'), 0, get_next_timestamp() FROM generate_series(1, 3)""",
    """UPDATE accounts SET balance = balance + 1, updated_at = get_next_timestamp()
    WHERE id = (SELECT id FROM accounts ORDER BY random() LIMIT 1 FOR UPDATE SKIP LOCKED)""",
)
#: Each writer's range of transaction durations. The slow writers commit behind the fast one.
_TRANSACTION_SECONDS = ((0, 0.3), (0, 2), (1, 5), (2, 20))
_ROLLBACK_PROBABILITY = 0.15
_FILE_INTERVAL_SECONDS = 1.5
_LINES_PER_FILE = 20


class TransferSource:
    def __init__(self, server: PostgresqlTestServer, project_directory: Path) -> None:
        self.server = server
        self.database = server.create_database()
        self.url = server.build_url(self.database)
        self._file_directory = project_directory / FILE_SOURCE
        self._file_directory.mkdir()
        self._file_rows: list[tuple[int, int]] = []
        self._file_numbers = itertools.count(1)
        self._stop_event = Event()
        self._writer_futures: list[Future[None]] = []
        with server.connect(self.database) as connection:
            connection.execute(_SCHEMA)
            for name in SOURCE_COLUMNS.keys() - {FILE_SOURCE}:
                connection.execute(f"CREATE TABLE {name} ({SOURCE_COLUMNS[name]})")
        self._write_file()

    @contextmanager
    def run_writers(self, random_generator: random.Random) -> Iterator[None]:
        """Change the tables and add files, until `stop_writers` or the end of the block."""
        with ThreadPoolExecutor(len(_TRANSACTION_SECONDS) + 1) as executor:
            self._writer_futures = [
                executor.submit(self._change_tables, seconds, random_generator.random())
                for seconds in _TRANSACTION_SECONDS
            ]
            self._writer_futures.append(executor.submit(self._write_files))
            try:
                yield
            finally:
                self.stop_writers()

    def stop_writers(self) -> None:
        """Wait for every writer to end its transaction. Raise the error of any that failed."""
        self._stop_event.set()
        for future in self._writer_futures:
            future.result()

    def read_rows(self, name: str) -> list[tuple[object, ...]]:
        """Return the committed rows of the source `name`."""
        if name == FILE_SOURCE:
            return list(self._file_rows)
        with self.server.connect(self.database) as connection:
            return connection.execute(f"SELECT * FROM {name}").fetchall()

    def _change_tables(self, duration_range: tuple[float, float], seed: float) -> None:
        random_generator = random.Random(seed)
        with self.server.connect(self.database) as connection:
            while not self._stop_event.is_set():
                should_roll_back = random_generator.random() < _ROLLBACK_PROBABILITY
                with connection.transaction(force_rollback=should_roll_back):
                    for statement in _CHANGES:
                        connection.execute(statement)
                    self._stop_event.wait(random_generator.uniform(*duration_range))

    def _write_files(self) -> None:
        while not self._stop_event.wait(_FILE_INTERVAL_SECONDS):
            self._write_file()

    def _write_file(self) -> None:
        file_number = next(self._file_numbers)
        rows = [(file_number, line_number) for line_number in range(_LINES_PER_FILE)]
        lines = ["file_number,line_number", *(",".join(map(str, row)) for row in rows)]
        # The names do not sort in order of arrival. The rename makes each file appear complete.
        path = self._file_directory / f"{file_number % 7}_{file_number}.partial"
        path.write_text("\n".join(lines) + "\n")
        path.rename(path.with_suffix(".csv"))
        self._file_rows += rows
