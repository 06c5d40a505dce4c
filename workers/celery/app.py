"""The Celery worker."""

import gc
from collections.abc import Sequence
from functools import cache, partial

from celery import Celery, signals

from orchestrator.broker.broker import TASK_NAME, Broker, get_queue_suffix
from orchestrator.broker.celery_config import create_celery_app
from orchestrator.config.project import Project
from orchestrator.model.batch import BatchRun
from orchestrator.model.execution import MAX_ID
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.status import ExecutionStatus
from orchestrator.store import lease, processes, properties, schema
from orchestrator.store.store import Store
from orchestrator.store.write_check import check_writable
from orchestrator.system.identity import get_program_name
from orchestrator.system.sigterm import ignore_sigterm
from workers.celery.consumer import ResilientConsumer, build_registration_step
from workers.celery.handler import CeleryHandler
from workers.handler import preload_runners


class ExecutionFailedError(Exception):
    """Raised for a failed execution, so that Celery and Flower count its task as a failure."""


def serve(project: Project, store: Store, concurrency: int | None, queues: Sequence[str]) -> int:
    """Run a Celery worker on `queues` until it is shut down, and return the exit code.

    If `concurrency` is None, the property MaxConcurrentHandlers sets the pool size.
    """
    # Check before the short heartbeat timeout applies, since a command may hold the store's lock.
    check_writable(store)
    store = store.with_one_connection()
    with store.connect() as connection:
        schema.check_compatibility(store, connection)
        broker = Broker(project, lease.get_installation_id(connection))
        slot_count = concurrency or properties.load_properties(connection).max_concurrent_handlers
        queue_suffix = get_queue_suffix(connection)
        # Without `concurrency`, each worker can run the whole fleet's work, so most of its
        # handlers may never need a connection.
        prepared_kinds = processes.list_kinds(connection) if concurrency else []
    broker.server.check_configuration()
    app = create_celery_app(broker)
    _register_task(app, project, store, broker, prepared_kinds)
    app.steps["consumer"].add(
        build_registration_step(project, store, queues, is_pool_resizable=concurrency is None)
    )
    app.conf.update(worker_pool_start_method="fork", worker_redirect_stdouts=False)

    # Connecting any receiver to this signal stops Celery from configuring logging.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # A connection that is inherited through a fork is shared by two processes, which corrupts it.
    signals.worker_before_create_process.connect(lambda **_: store.disconnect(), weak=False)

    worker = app.Worker(
        hostname=get_program_name(),
        concurrency=slot_count,
        queues=[queue + queue_suffix for queue in queues],
        pool_cls="prefork",
        consumer_cls=partial(ResilientConsumer, server=broker.server),
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    )
    preload_runners(project, ProcessKind)
    # Celery finds the backend by scanning installed packages, which each handler would repeat.
    app.backend  # noqa: B018
    # The garbage collector need not scan the imported objects, here or after a fork.
    gc.freeze()
    worker.start()
    return int(worker.exitcode or 0)


def _register_task(
    app: Celery, project: Project, store: Store, broker: Broker, prepared_kinds: Sequence[str]
) -> None:
    @cache
    def get_handler() -> CeleryHandler:
        return CeleryHandler(project, store, broker)

    @app.task(name=TASK_NAME, throws=(ExecutionFailedError,), typing=False)
    def run_task(installation_id: object, *ids: int) -> str:
        has_valid_ids = len(ids) == 4 and all(
            type(value) is int and 0 < value <= MAX_ID for value in ids
        )
        if installation_id != broker.installation_id or not has_valid_ids:
            return "Ignored: not a message of this installation"
        batch_id, run_number, execution_id, process_id = ids
        run = BatchRun(batch_id, run_number)
        # A SIGTERM for the whole process group reaches this handler too, and must only drain it.
        with ignore_sigterm():
            update = get_handler().handle_message(run, execution_id, process_id)
        if update is None:
            return "Ignored: nothing to claim"
        if update.status not in (ExecutionStatus.DONE, ExecutionStatus.SKIPPED):
            raise ExecutionFailedError(
                ": ".join((update.status, *(failure.message for failure in update.failures[:1])))
            )
        return update.status.value

    def create_handler(**_: object) -> None:
        handler = get_handler()
        if prepared_kinds:
            handler.prepare_resources(prepared_kinds)

    signals.worker_process_init.connect(create_handler, weak=False)
    signals.worker_process_shutdown.connect(lambda **_: get_handler().close(), weak=False)
