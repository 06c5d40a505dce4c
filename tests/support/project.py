"""A temporary project that a test drives through the command line."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import psutil
import sqlalchemy

from tests.support.paths import write_file
from tests.support.servers import find_postgresql_odbc_driver, kill_process_tree
from tests.support.sql import open_connection, run_autocommitted
from tests.support.store_templates import create_sqlite_store
from tests.support.waiting import wait_until

COMMAND = Path(sys.executable).with_name("orchestrator")
_COMMAND_GROUPS = ("property",), ("watermark",)


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr


class ExecutionTrace:
    """The start and end events that the steps in `steps.py` recorded, in order."""

    def __init__(self, path):
        lines = path.read_text().splitlines() if path.exists() else []
        self.entries = [tuple(line.split(" ", 1)) for line in lines]
        self.starts = [name for event, name in self.entries if event == "start"]
        self.ends = [name for event, name in self.entries if event == "end"]

    def has_run_before(self, earlier, later):
        return self.entries.index(("end", earlier)) < self.entries.index(("start", later))

    def get_peak_concurrency(self, names=None):
        running_count = peak_count = 0
        for event, name in self.entries:
            if names is None or name in names:
                running_count += 1 if event == "start" else -1
                peak_count = max(peak_count, running_count)
        return peak_count


class SubprocessLauncher:
    """Runs the installed program, through the same interface as `CommandForkServer`."""

    start = partial(subprocess.Popen, stdin=subprocess.DEVNULL)
    # In a new session, a hangup of the terminal does not reach the command.
    run = partial(
        subprocess.run,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
    )


class BackgroundCommand:
    """A command that runs in the background, with its output in a log file."""

    def __init__(self, project, arguments, environment):
        self._log_path = project.root / f"background-{len(project.background_commands)}.log"
        environment = {**project.environment, **environment}
        with self._log_path.open("w") as log:
            self.process = project.select_launcher(arguments, environment).start(
                [COMMAND, *map(str, arguments)],
                cwd=project.root,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log_path.read_text()

    def wait(self):
        return self.process.wait(90)

    def wait_for_output(self, text):
        wait_until(lambda: text in self.output or self.process.poll() is not None, repr(text))
        assert text in self.output, self.output

    def signal_command_and_children(self, signal_number):
        """Send `signal_number` to the command and its direct children.

        The programs that handlers run are not signaled.
        """
        root_process = psutil.Process(self.process.pid)
        for process in (root_process, *root_process.children()):
            with suppress(psutil.Error):
                process.send_signal(signal_number)

    def kill(self):
        kill_process_tree(self.process)


class ProjectFixture:
    """A project directory, with methods to write its files, run commands and read results."""

    #: None during a test that is marked `installed`.
    fork_server = None
    #: Runs the commands that the installed program has already run in this project.
    fallback_fork_server = None

    def __init__(self, root, store=None, broker=None):
        self.root = root
        self.store = store or f"sqlite:///{root}/.orchestrator/store.db"
        self.broker = broker
        self.background_commands = []
        self.workers = []
        self._command_signatures = set()
        self.environment = {
            name: value for name, value in os.environ.items() if "ORCHESTRATOR" not in name
        }
        self.environment["ORCHESTRATOR_PROJECT"] = str(root)
        if store:
            self.environment["ORCHESTRATOR_STORE"] = store
        if broker:
            self.environment["ORCHESTRATOR_BROKER"] = broker
        root.mkdir(exist_ok=True)
        shutil.copy(Path(__file__).with_name("steps.py"), root)

    def close(self):
        for command in self.background_commands:
            command.kill()
            print(command.process.args[1:], command.output, sep="\n")

    # Files

    def write_file(self, name, content):
        return write_file(self.root / name, content)

    def write_settings(self, text="", **connections):
        tables = (
            f"[connections.{name}]\nurl = {json.dumps(url)}\n" for name, url in connections.items()
        )
        self.write_file("orchestrator.toml", "\n".join((text, *tables)))

    def write_processes(self, *processes, file="processes/all.xml"):
        self.write_file(file, "<Processes>\n" + "\n".join(processes) + "\n</Processes>\n")

    def configure(self, *processes):
        """Write and configure `processes`. With a broker, start two workers if there are none."""
        self.write_processes(*processes)
        self._create_default_store()
        result = self.run("configure", "--prune")
        if self.broker and not self.workers:
            self.start_workers(2)
        return result

    def _create_default_store(self):
        """Copy the store template if `configure` would otherwise create the default store."""
        path, settings_path = self.root / ".orchestrator/store.db", self.root / "orchestrator.toml"
        settings = settings_path.read_text() if settings_path.exists() else ""
        is_default_store = "store" not in settings and not (
            {"ORCHESTRATOR_STORE", "ORCHESTRATOR_ENV"} & self.environment.keys()
        )
        if self.fork_server and is_default_store and not path.parent.exists():
            create_sqlite_store(path)

    def block_steps(self, *names):
        """Make the steps in `names` block after they start, until `unblock_steps` is called."""
        for name in names:
            self.write_file(f"hold-{name}", "")

    def unblock_steps(self, *names):
        for name in names:
            (self.root / f"hold-{name}").unlink()

    def inject_failure(self, name):
        """Make the step `name` fail until `clear_failure`."""
        self.write_file(f"fail-{name}", "")

    def clear_failure(self, name):
        (self.root / f"fail-{name}").unlink()

    # Commands

    def select_launcher(self, arguments, environment):
        """Return the fork server if it may run `arguments`, or else `SubprocessLauncher`.

        Without `fork_server`, the installed program runs each command once for each combination of
        its options.
        """
        options = (text for text in map(str, arguments) if text.startswith("--"))
        signature = *arguments[: 2 if arguments[:1] in _COMMAND_GROUPS else 1], *options
        is_repeated = signature in self._command_signatures
        self._command_signatures.add(signature)
        server = self.fork_server or (is_repeated and self.fallback_fork_server)
        return server if server and server.supports_environment(environment) else SubprocessLauncher

    def run(self, *arguments, exit_code=0, **environment):
        """Run a command, and assert that it exits with `exit_code`. None accepts any exit code."""
        environment = {**self.environment, **environment}
        completed = self.select_launcher(arguments, environment).run(
            [COMMAND, *map(str, arguments)], cwd=self.root, env=environment, timeout=150
        )
        result = CommandResult(completed.returncode, completed.stdout, completed.stderr)
        assert exit_code is None or result.exit_code == exit_code, result.output
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def run_json(self, *arguments, exit_code=0, **environment):
        return json.loads(self.run(*arguments, "--json", exit_code=exit_code, **environment).stdout)

    def start(self, *arguments, **environment):
        self.background_commands.append(BackgroundCommand(self, arguments, environment))
        return self.background_commands[-1]

    def start_workers(self, count, *arguments):
        workers = [self.start("worker", *arguments) for _ in range(count)]
        self.workers += workers
        for worker in workers:
            worker.wait_for_output("is ready")
        return workers

    @contextmanager
    def lock_store(self):
        """Hold the store's write lock, as a user's open transaction would."""
        schema = "" if self.store.startswith("sqlite") else "sprockit."
        with open_connection(self.store) as connection, connection.begin():
            connection.exec_driver_sql(f"UPDATE {schema}Lease SET Revision = Revision")
            yield

    # Results

    @property
    def trace(self):
        return ExecutionTrace(self.root / "execution-trace")

    def wait_until_steps_start(self, *names):
        wait_until(lambda: not Counter(names) - Counter(self.trace.starts), f"{names} to start")

    def get_pid(self, name):
        return int((self.root / f"pid-{name}").read_text())

    def get_handler(self, name):
        """Return the handler process of the latest execution of the process `name`."""
        executions = [row for row in self.run_json("executions") if row["process"] == name]
        return psutil.Process(int(executions[-1]["handler"].rpartition(":")[2]))

    def wait_for_attempts(self, name, *statuses):
        wait_until(
            lambda: tuple(self.get_attempt_statuses(name)) == statuses, f"{name} to be {statuses}"
        )

    def has_sleeping_session(self, url):
        """Return whether a statement in the PostgreSQL database `url` is running pg_sleep."""
        condition = "datname = current_database() AND wait_event = 'PgSleep'"
        return bool(self.run_query(f"SELECT 1 FROM pg_stat_activity WHERE {condition}", url))

    def get_statuses(self, *arguments):
        return {p["name"]: p["status"] for p in self.run_json("status", *arguments)["processes"]}

    def get_attempt_statuses(self, name=None):
        executions = self.run_json("executions")
        return [row["status"] for row in executions if name in (None, row["process"])]

    def run_query(self, text, url=None):
        """Run the SQL `text` on `url`, which defaults to the store.

        Return the rows, or None if there is no result set. The `sprockit.` prefix is removed
        for SQLite.
        """
        url = url or self.store
        if url.startswith("sqlite"):
            text = text.replace("sprockit.", "")
        return run_autocommitted(url, text)


class WarehouseFixture(ProjectFixture):
    """A project whose store and connection MyDb are two databases of `dialect`."""

    def __init__(self, root, dialect, create_database):
        super().__init__(root, create_database(dialect, is_store=True))
        self.dialect = dialect
        self.url = create_database(dialect)
        self.write_settings(MyDb=self.url)
        self.run_statements(
            postgresql=["CREATE SCHEMA dbo", "CREATE TABLE dbo.t (v text)"],
            sqlserver=["CREATE TABLE dbo.t (v NVARCHAR(200))"],
        )

    def run_statements(self, **statements_by_dialect):
        for statement in statements_by_dialect[self.dialect]:
            self.run_query(statement, self.url)

    def call_routine(self, routine, *arguments, url=None):
        """Call a sprockit routine from a new session. `arguments` are SQL expressions."""
        argument_list = ", ".join(map(str, arguments))
        template = "CALL sprockit.{}({})" if self.dialect == "postgresql" else "EXEC sprockit.{} {}"
        self.run_query(template.format(routine, argument_list), url)

    def read_rows(self):
        return sorted(value for (value,) in self.run_query("SELECT v FROM dbo.t", self.url))


def build_odbc_url(postgresql_url):
    url, driver = sqlalchemy.make_url(postgresql_url), quote(find_postgresql_odbc_driver())
    return f"odbc://{url.username}@{url.host}/{url.database}?driver={driver}&port={url.port}"


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
