"""The fixtures that all tests share: servers, databases and projects."""

import gc
import os
import shutil
import signal
import sys
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import sqlalchemy
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.forking.client import CommandForkServer  # noqa: E402
from tests.support.project import ProjectFixture, WarehouseFixture  # noqa: E402
from tests.support.receivers import WebhookServer  # noqa: E402
from tests.support.scheduling import UNIT_TEST_DIRECTORY, assign_group, get_sort_key  # noqa: E402
from tests.support.servers import PostgresqlTestServer, RedisTestServer  # noqa: E402
from tests.support.store_templates import create_postgresql_store, create_sqlite_store  # noqa: E402
from tests.support.tds.server import ScriptedServer  # noqa: E402
from tests.support.waiting import wait_until  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Container images often set this, which would make every handler recompile the source.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


_SERVER_FIXTURES = {"postgresql", "redis_server"}
_MEMORY_DIRECTORY = Path("/dev/shm")
_MIN_FREE_MEMORY_BYTES = 4 * 2**30


def pytest_configure(config):
    """Keep temporary files in memory if there is enough, unless TMPDIR is set.

    This avoids the disk writes of the test databases, and the wait for each SQLite commit.
    """
    if "TMPDIR" in os.environ or not os.access(_MEMORY_DIRECTORY, os.W_OK):
        return
    free_bytes = min(shutil.disk_usage(_MEMORY_DIRECTORY).free, psutil.virtual_memory().available)
    is_executable = not os.statvfs(_MEMORY_DIRECTORY).f_flag & os.ST_NOEXEC
    if is_executable and free_bytes >= _MIN_FREE_MEMORY_BYTES:
        directory = Path(tempfile.mkdtemp(prefix="tests-", dir=_MEMORY_DIRECTORY))
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
        # The mode of /tmp, since servers run as another user.
        directory.chmod(0o1777)
        os.environ["TMPDIR"] = tempfile.tempdir = str(directory)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        assign_group(item)
    if hasattr(config, "workerinput"):
        items.sort(key=get_sort_key)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Disable garbage collection while tests are collected, since it would free little.

    Do not call `gc.freeze`: Hypothesis needs `gc.get_referrers`, which omits frozen objects.
    """
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _reset_inherited_signals():
    """Give child processes the default action for the signals that `nohup` and `&` ignore.

    An ignored signal stays ignored across exec, whereas a handled one is reset. With a handler
    that does nothing, pytest itself still survives the signal.
    """
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(signal_number) is signal.SIG_IGN:
            signal.signal(signal_number, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    with closing(CommandForkServer()) as server:
        ProjectFixture.fork_server = ProjectFixture.fallback_fork_server = server
        yield server


@pytest.fixture(autouse=True)
def _select_launcher(request, fork_server):
    """Make a test that is marked `installed` start the installed program."""
    if request.node.get_closest_marker("installed"):
        ProjectFixture.fork_server = None
    yield
    ProjectFixture.fork_server = fork_server


@pytest.fixture(autouse=True)
def _forbid_servers_in_unit_tests(request):
    """Fail a test in tests/unit that uses a server, because `make test-fast` installs none."""
    yield
    if request.path.is_relative_to(UNIT_TEST_DIRECTORY):
        servers = _SERVER_FIXTURES.intersection(request.fixturenames)
        assert not servers, f"The test uses {sorted(servers)}. Move it to tests/integration."


@pytest.fixture(scope="session")
def _postgresql_server():
    with PostgresqlTestServer(fsync=False) as server:
        yield server


@pytest.fixture(scope="module")
def postgresql(_postgresql_server):
    """The PostgreSQL server. Its databases, of 8 MB each, are dropped when the module changes."""
    yield _postgresql_server
    _postgresql_server.drop_databases()


@pytest.fixture(scope="session")
def redis_server():
    with RedisTestServer() as server:
        yield server


@pytest.fixture
def create_database(request, tmp_path):
    """A function that creates an empty database of a dialect, and returns its URL.

    With `is_store`, the database may already hold a store without processes. It does not if the
    test is marked `empty_store` or `installed`.
    """
    return _build_database_factory(request, tmp_path)


@pytest.fixture(scope="module")
def create_module_database(request, tmp_path_factory):
    """Like `create_database`, for module-scoped fixtures."""
    return _build_database_factory(request, tmp_path_factory.mktemp("databases"))


def _build_database_factory(request, sqlite_directory):
    needs_empty_store = any(map(request.node.get_closest_marker, ("empty_store", "installed")))

    def create_test_database(dialect, *, is_store=False):
        name = f"db_{uuid.uuid4().hex[:12]}"
        copies_template = is_store and not needs_empty_store
        if dialect == "sqlite":
            path = sqlite_directory / f"{name}.db"
            if copies_template:
                create_sqlite_store(path)
            return f"sqlite:///{path}"
        if dialect == "postgresql":
            server = request.getfixturevalue("postgresql")
            name = create_postgresql_store(server) if copies_template else server.create_database()
            return server.build_url(name)
        # SQL Server cannot be installed on every machine, so only its tests may be skipped.
        if not (url := os.environ.get("ORCHESTRATOR_TEST_MSSQL_URL")):
            pytest.skip("ORCHESTRATOR_TEST_MSSQL_URL is not set")
        _execute_on_server(url, f"CREATE DATABASE {name}")
        request.addfinalizer(lambda: _execute_on_server(url, f"DROP DATABASE {name}"))
        return sqlalchemy.make_url(url).set(database=name).render_as_string(hide_password=False)

    return create_test_database


def _execute_on_server(url, statement):
    import pyodbc

    pyodbc.pooling = False
    engine = sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
    )

    def try_execute():
        try:
            with engine.connect() as connection:
                connection.exec_driver_sql(statement)
        except sqlalchemy.exc.ProgrammingError as error:
            # The server rejects DROP DATABASE while it is still closing the test's sessions.
            errors.append(error)
            return False
        return True

    errors = []
    try:
        wait_until(try_execute, f"{statement} to succeed", timeout=30)
    except TimeoutError as error:
        raise error from errors[-1]


@pytest.fixture
def local(tmp_path):
    """A project with the default settings: the local executor and a SQLite store."""
    with closing(ProjectFixture(tmp_path / "project")) as project_fixture:
        yield project_fixture


@pytest.fixture
def fleet(tmp_path, create_database, redis_server):
    """A project with Celery workers on Redis, and a PostgreSQL store."""
    store = create_database("postgresql", is_store=True)
    with closing(ProjectFixture(tmp_path / "project", store, redis_server.url)) as project_fixture:
        yield project_fixture


@pytest.fixture(params=["local", "fleet"])
def project(request):
    """A project, parametrized over the executors."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgresql", "sqlserver"])
def any_store(request, tmp_path, create_database):
    """A project with the local executor, parametrized over the store dialects."""
    store = create_database(request.param, is_store=True)
    with closing(ProjectFixture(tmp_path / "project", store)) as project_fixture:
        yield project_fixture


@pytest.fixture(params=["postgresql", "sqlserver"])
def warehouse(request, tmp_path, create_database):
    """A project with a store, and a second database MyDb that has the table dbo.t."""
    project_fixture = WarehouseFixture(tmp_path / "project", request.param, create_database)
    with closing(project_fixture):
        yield project_fixture


@pytest.fixture
def tds_server():
    """A scripted SQL Server, for use with Microsoft's ODBC driver."""
    with closing(ScriptedServer()) as server:
        yield server


@pytest.fixture
def webhook():
    with closing(WebhookServer()) as receiver:
        yield receiver
