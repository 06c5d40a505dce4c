"""Airflow on Celery, Redis and PostgreSQL, which are also the components of the fleet engine."""

import secrets
import shutil

from benchmarks.engines.loopback import LOOPBACK, is_http_ready
from benchmarks.engines.peers import PostgresqlPeerEngine
from benchmarks.graph import WorkloadGraph
from benchmarks.machine import get_redis_version
from benchmarks.workspace import REPOSITORY_ROOT, BenchmarkWorkspace, Command
from tests.support.servers import RedisTestServer, find_free_port

_DAG_FILE = REPOSITORY_ROOT / "benchmarks/drivers/airflow_dag.py"
# The worker's pool limits concurrency. Queuing more tasks saves a free slot a scheduler loop.
_QUEUED_PER_HANDLER = 4


class AirflowEngine(PostgresqlPeerEngine):
    """Airflow as a benchmark engine.

    The DAG is parsed once beforehand, so no DAG processor or triggerer uses CPU during the run.
    """

    name = "airflow"
    # Its Celery provider imports a name that Celery 5.7 no longer has.
    requirements = ("apache-airflow[celery,postgres]~=3.4.0", "celery[redis]~=5.6.0")
    python = "python3.14"
    is_slow = True

    def get_version(self) -> str:
        celery = f"Celery {self._environment.get_package_version('celery')}"
        return f"{super().get_version()}, {celery}, {get_redis_version()}"

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        broker = workspace.cleanup.enter_context(RedisTestServer())
        port = find_free_port()
        workspace.environment.update(
            _build_variables(_build_tuning_settings(graph, handler_count)),
            **_build_variables(self._build_address_settings(workspace, broker, port)),
            AIRFLOW_HOME=str(workspace.directory),
        )
        command = super().prepare_run(workspace, graph, handler_count)
        (dags_directory := workspace.directory / "dags").mkdir()
        shutil.copy(_DAG_FILE, dags_directory)
        airflow = self._environment.get_program_path("airflow")
        workspace.run([airflow, "db", "migrate"])
        workspace.run([airflow, "dags", "reserialize"])
        # The log servers are disabled because they listen on every interface.
        worker_arguments = [
            "celery",
            "worker",
            "--skip-serve-logs",
            "--without-mingle",
            "--without-gossip",
        ]
        services = (
            [airflow, "api-server", "--apps", "execution"],
            [airflow, "scheduler", "--skip-serve-logs"],
            [airflow, *worker_arguments],
        )
        workspace.start_services(
            services, lambda: is_http_ready(port, "/execution/health") and _has_consumer(broker)
        )
        return command

    def _build_address_settings(
        self, workspace: BenchmarkWorkspace, broker: RedisTestServer, port: int
    ) -> dict[str, object]:
        api = f"http://{LOOPBACK}:{port}"
        return {
            "api__host": LOOPBACK,
            "api__port": port,
            "api__base_url": api,
            "api_auth__jwt_secret": secrets.token_hex(64),
            "core__execution_api_server_url": f"{api}/execution/",
            "celery__broker_url": broker.url,
            "celery__result_backend": broker.url,
            "database__sql_alchemy_conn": self._create_database(workspace, "postgresql+psycopg2"),
        }


def _build_tuning_settings(graph: WorkloadGraph, handler_count: int) -> dict[str, object]:
    return {
        "core__executor": "CeleryExecutor",
        "core__parallelism": handler_count * _QUEUED_PER_HANDLER,
        "core__max_active_tasks_per_dag": handler_count * _QUEUED_PER_HANDLER,
        "core__dags_are_paused_at_creation": False,
        "core__load_examples": False,
        # The default queries DNS.
        "core__hostname_callable": "socket.gethostname",
        "celery__worker_concurrency": handler_count,
        # Otherwise the scheduler starts a pool of processes to send tasks.
        "celery__sync_parallelism": 1,
        "logging__logging_level": "WARNING",
        # The default of one second would add to the latency of every edge.
        "scheduler__scheduler_idle_sleep_time": 0.05,
        # A finished task can hold its slot for this interval, but at 0 a sleeping task sends
        # heartbeats continuously.
        "workers__min_heartbeat_interval": 1 if graph.has_durations else 0,
    }


def _build_variables(settings: dict[str, object]) -> dict[str, str]:
    return {f"AIRFLOW__{name.upper()}": str(value) for name, value in settings.items()}


def _has_consumer(broker: RedisTestServer) -> bool:
    """Return whether a worker is blocked on a read of its queue in `broker`.

    The worker logs no readiness message at the configured log level.
    """
    with broker.create_client() as client:
        return any(connection["cmd"] == "brpop" for connection in client.client_list())
