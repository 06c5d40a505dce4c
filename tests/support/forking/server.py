"""The fork server process, which preloads the orchestrator and forks once for each request."""

import atexit
import gc
import importlib.metadata
import os
import pkgutil
import sys
import threading
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from tests.support.forking.handler_interpreters import (
    install_spare_interpreter,
    start_interpreter_server,
)
from tests.support.forking.process import redirect_output, replace_process_state
from tests.support.forking.protocol import serve_fork_requests
lazy from tests.support.forking.reused_process import serve_commands

_PACKAGES = ("orchestrator", "workers")
# What a local handler needs. The cost of a fork is proportional to the size of the process.
_HANDLER_PACKAGES = (
    "orchestrator.databases",
    "orchestrator.transfer",
    "workers.runners",
    "workers.sql",
)
_HANDLER_MODULES = ("_strptime", "pyodbc", "tomllib._re", "workers.fork_server")
# Importing these modules would run them.
_SCRIPTS = ("__main__", "env")
# Modules that libraries import on first use. A missing or obsolete entry only costs time.
_LAZY_MODULES = (
    "_strptime",
    "alembic.command",
    "alembic.config",
    "billiard.popen_fork",
    "billiard.sharedctypes",
    "billiard.synchronize",
    "celery.app.amqp",
    "celery.app.control",
    "celery.app.events",
    "celery.app.log",
    "celery.apps.worker",
    "celery.concurrency.prefork",
    "celery.worker.autoscale",
    "celery.worker.components",
    "celery.worker.consumer",
    "celery.worker.strategy",
    "kombu.transport.redis",
    "pyodbc",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "sqlglot.dialects.postgres",
    "sqlglot.dialects.sqlite",
    "sqlglot.dialects.tsql",
    "tomllib._re",
    "typer._adapters",
    "typer._click.decorators",
    "uvicorn.protocols.http.h11_impl",
)
# The commands that start local handlers when there is no broker.
_BATCH_COMMANDS = {"backfill", "coordinator", "demo", "restart", "submit-batch"}


def _preload_modules(packages, module_names):
    gc.disable()
    for package in packages:
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            if module.name.rpartition(".")[2] not in _SCRIPTS:
                import_module(module.name)
    for name in module_names:
        with suppress(ImportError):
            import_module(name)
    assert threading.active_count() == 1, "An import started a thread, which a fork would lose."
    # Otherwise, each command's garbage collector would copy every page that it traverses.
    gc.freeze()
    gc.enable()


def _run_command(args, cwd, env, start_new_session):
    if start_new_session:
        os.setsid()
    replace_process_state(args, cwd, env)
    if _BATCH_COMMANDS.intersection(args[1:2]) and "ORCHESTRATOR_BROKER" not in env:
        install_spare_interpreter()
    import_module("orchestrator.cli.main").main()


def main():
    exit_code = None

    # Registered first, so it runs last: after threads have ended, and after other exit functions.
    @atexit.register
    def skip_module_finalization():
        if isinstance(exit_code, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_code)

    # Each call would otherwise read the metadata of every installed distribution.
    importlib.metadata.entry_points = importlib.metadata.entry_points().select
    _preload_modules(_HANDLER_PACKAGES, _HANDLER_MODULES)
    interpreter_server = start_interpreter_server()
    _preload_modules(_PACKAGES, _LAZY_MODULES)
    command, descriptors = serve_fork_requests(Connection(int(sys.argv[1])))
    if command is None:
        os.set_inheritable(descriptors[0], False)
        serve_commands(Connection(descriptors[0]), interpreter_server, _PACKAGES)
    interpreter_server.close()
    redirect_output(*descriptors)
    try:
        _run_command(*command)
    except SystemExit as system_exit:
        exit_code = system_exit.code
        raise


if __name__ == "__main__":
    main()
