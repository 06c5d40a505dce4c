"""Redis, PostgreSQL and PgBouncer servers on free loopback ports, for root or any other user."""

import os
import platform
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg
import redis

from tests.support.waiting import wait_until

# The directories in which package managers install server programs that are not on the PATH.
_PROGRAM_DIRECTORIES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/sbin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Chromium.app/Contents/MacOS",
)
_DRIVER_DIRECTORIES = (
    "usr/lib/*/odbc",
    "usr/lib64",
    "usr/lib",
    "usr/local/lib",
    "opt/homebrew/lib",
)


def find_program(*names):
    directories = [
        str(path) for pattern in _PROGRAM_DIRECTORIES for path in Path("/").glob(pattern)
    ]
    search_path = os.pathsep.join([os.environ["PATH"], *sorted(directories, reverse=True)])
    for name in names:
        if program_path := shutil.which(name, path=search_path):
            return Path(program_path)
    raise RuntimeError(f"{names[0]} is not installed. `make test` installs it.")


def find_postgresql_odbc_driver():
    """Return the path of PostgreSQL's ODBC driver, since its registered name varies by system."""
    for pattern in _DRIVER_DIRECTORIES:
        for driver in Path("/").glob(f"{pattern}/psqlodbcw.so"):
            return str(driver)
    raise RuntimeError("PostgreSQL's ODBC driver is not installed. `make test` installs it.")


def find_microsoft_odbc_driver():
    """Return the path of Microsoft ODBC Driver 18, from the package that Microsoft publishes."""
    import mssql_python_odbc

    architecture = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())
    libraries = Path(mssql_python_odbc.get_libs_dir())
    drivers = sorted(libraries.glob(f"**/{architecture}/lib/libmsodbcsql*"))
    if sys.platform == "linux":
        # The glibc package has one build for each family of distributions.
        release = platform.freedesktop_os_release()
        families = f"{release['ID']} {release.get('ID_LIKE', '')}".replace("fedora", "rhel").split()
        drivers.sort(key=lambda path: not set(families) & set(path.parents[2].name.split("_")))
    return str(drivers[0])


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def prepare_unprivileged_user(*paths):
    """Make `nobody` the owner of `paths`, and return the Popen options that run as `nobody`.

    If the current user is not root, change nothing and return an empty dict.
    """
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    for path in paths:
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def kill_process_tree(child):
    """Kill the `subprocess.Popen` `child` and all its descendants, and reap it."""
    if child.poll() is None:
        with suppress(psutil.Error):
            root_process = psutil.Process(child.pid)
            for process in (root_process, *root_process.children(recursive=True)):
                with suppress(psutil.Error):
                    process.kill()
    child.wait()


class _ServerProcess:
    def __init__(self):
        self.port = find_free_port()
        # A server that runs as another user cannot access pytest's temporary directory.
        self.directory = Path(tempfile.mkdtemp(prefix="orchestrator-server-"))
        self.process = None
        #: Environment variables to add at the next start.
        self.environment = {}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def _start_process(self, arguments, **options):
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                arguments,
                cwd=self.directory,
                env=os.environ | self.environment,
                stdout=log,
                stderr=log,
                **options,
            )

        def has_started():
            if self.process.poll() is not None:
                raise RuntimeError((self.directory / "log").read_text())
            return self._is_ready()

        wait_until(has_started, f"{arguments[0]} to start")

    def _stop_process(self, signal_number):
        if self.process.poll() is None:
            self.process.send_signal(signal_number)
            self.process.send_signal(signal.SIGCONT)
            self.process.wait()


class RedisTestServer(_ServerProcess):
    """A Redis server without persistence, so a restart empties it."""

    def __init__(self, *options):
        super().__init__()
        self._options = options

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def create_client(self):
        return redis.Redis.from_url(self.url)

    def start(self):
        program = find_program("redis-server", "valkey-server")
        address = ["--bind", "127.0.0.1", "--port", str(self.port)]
        self._start_process([program, *address, "--save", "", *map(str, self._options)])

    def stop(self):
        self._stop_process(signal.SIGKILL)

    def _is_ready(self):
        try:
            with self.create_client() as client:
                return client.ping()
        except redis.RedisError:
            return False


class _PostgresqlEndpoint(_ServerProcess):
    def build_url(self, database, login="postgres"):
        return f"postgresql+psycopg://{login}@127.0.0.1:{self.port}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(
            host="127.0.0.1", port=self.port, user="postgres", dbname=database, autocommit=True
        )

    def _is_ready(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


class PostgresqlTestServer(_PostgresqlEndpoint):
    """A PostgreSQL server on which every role except postgres needs a password.

    Without `fsync`, commits still survive `stop`, but not a crash of the operating system.
    Such a server also runs no autovacuum, and creates databases by copying files, which is faster
    than writing them to the WAL. Benchmarks keep `fsync` on.
    """

    def __init__(self, *, fsync=True):
        super().__init__()
        self._fsync = fsync
        self._database_names = []
        self._programs = find_program("initdb").resolve().parent
        self._user_options = prepare_unprivileged_user(self.directory)
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(
            [self._programs / "initdb", "-D", "data", *options],
            cwd=self.directory,
            check=True,
            stdout=subprocess.DEVNULL,
            **self._user_options,
        )
        # Another socket can take a port that is chosen before initdb, which runs for seconds.
        self.port = find_free_port()
        (self.directory / "data/pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        )

    def run_client(self, program, database, *arguments, **options):
        """Run `program`, such as pg_dump or psql, and return its standard output."""
        login = ["-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres", "-d", database]
        command = [self._programs / program, *login, *arguments]
        return subprocess.run(
            command, check=True, stdout=subprocess.PIPE, encoding="utf-8", **options
        ).stdout

    def run_script(self, database, script):
        self.run_client("psql", database, "-X", "-v", "ON_ERROR_STOP=1", input=script)

    def create_database(self, name=None, *, template="template1"):
        name = name or f"db_{uuid.uuid4().hex[:12]}"
        with self.connect() as connection:
            # STRATEGY is new in PostgreSQL 15. Earlier versions always copy files.
            copies_files = not self._fsync and connection.info.server_version >= 150_000
            strategy = " STRATEGY FILE_COPY" if copies_files else ""
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}{strategy}")
        self._database_names.append(name)
        return name

    def drop_databases(self):
        """Drop the databases that `create_database` has created."""
        if not self._database_names:
            return
        with self.connect() as connection:
            while self._database_names:
                name = self._database_names.pop()
                connection.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")

    def start(self):
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "max_connections=300",
        ]
        if not self._fsync:
            settings += ["fsync=off", "full_page_writes=off", "autovacuum=off"]
        arguments = [self._programs / "postgres", "-D", "data", "-p", str(self.port)]
        self._start_process(
            [*arguments, *(f"--{setting}" for setting in settings)], **self._user_options
        )

    def stop(self):
        """Stop without a checkpoint, as in a crash. The next start recovers from the WAL."""
        self._stop_process(signal.SIGQUIT)


class PgBouncer(_PostgresqlEndpoint):
    """A pooler for every database of `postgresql`. `settings` go in pgbouncer.ini."""

    def __init__(self, postgresql, **settings):
        super().__init__()
        self._backend_port = postgresql.port
        self._settings = settings

    def start(self):
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            **self._settings,
        }
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._backend_port} user=postgres\n"
            "[pgbouncer]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        self._start_process(
            [find_program("pgbouncer"), "pgbouncer.ini"],
            **prepare_unprivileged_user(self.directory),
        )

    def stop(self):
        self._stop_process(signal.SIGKILL)
