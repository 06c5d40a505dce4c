"""A process that runs foreground commands one after another.

It keeps the libraries' caches between commands, and resets the orchestrator's own module state.
It exits after a command that crashes or leaves a descriptor open or a non-daemon thread running.
"""

import gc
import os
import sys
import threading
import traceback
from collections import deque
from contextlib import suppress
from copy import copy
from pathlib import Path

import typer.main
from sqlalchemy import Dialect

from orchestrator.cli import main as cli
from orchestrator.databases.base import Database
from tests.support.forking.handler_interpreters import patch_popen
from tests.support.forking.process import open_null_device, redirect_output, replace_process_state
from tests.support.forking.protocol import receive_message

_MAX_COMPILED_STATEMENT_COUNT = 2000


class _ModuleState:
    """A snapshot of the global containers and function caches of the modules in `packages`."""

    def __init__(self, packages):
        self._containers, self._cached_functions = [], []
        for module_name, module in list(sys.modules.items()):
            if module_name.partition(".")[0] not in packages:
                continue
            for name, value in vars(module).items():
                if type(value) in (dict, list, set, deque) and not name.startswith("__"):
                    self._containers.append((module, name, value, copy(value)))
                elif hasattr(type(value), "cache_clear"):
                    self._cached_functions.append(value)

    def restore_snapshot(self):
        for function in self._cached_functions:
            function.cache_clear()
        for module, name, container, content in self._containers:
            setattr(module, name, container)
            if container != content:
                container.clear()
                (container.update if hasattr(container, "update") else container.extend)(content)


class _CompiledStatementCache(dict):
    """A `compiled_cache` for many engines. SQLAlchemy's keys include each engine's own dialect."""

    def get(self, key):
        return super().get(self._normalize_key(key))

    def __setitem__(self, key, statement):
        if len(self) >= _MAX_COMPILED_STATEMENT_COUNT:
            self.clear()
        super().__setitem__(self._normalize_key(key), statement)

    @staticmethod
    def _normalize_key(key):
        return tuple(
            (type(part), part.server_version_info) if isinstance(part, Dialect) else part
            for part in key
        )


def serve_commands(pipe, interpreter_server, packages):
    """Run each command that arrives on `pipe`, and exit without returning.

    The response to a command is its exit code, and whether this process accepts another command.
    """
    patch_popen(interpreter_server.fork_process)
    _share_compiled_statements()
    _cache_typer_commands()
    # A command freezes its objects before it exits, so its garbage would never be collected.
    gc.freeze = lambda: None
    module_state, command_groups = _ModuleState(packages), cli.app.registered_groups
    idle_state = sys.argv, Path.cwd(), dict(os.environ)
    descriptors = _list_descriptors()
    with suppress(EOFError, ConnectionError):
        while True:
            command, streams = receive_message(pipe)
            redirect_output(*streams)
            replace_process_state(*command)
            exit_code = _run_command()
            redirect_output(open_null_device(), open_null_device())
            replace_process_state(*idle_state)
            module_state.restore_snapshot()
            cli.app.registered_groups = command_groups
            is_reusable = _has_released_resources(descriptors)
            pipe.send((exit_code, is_reusable))
            if not is_reusable:
                break
    os._exit(0)


def _run_command():
    """Run the command in `sys.argv`, and return its exit code."""
    try:
        try:
            cli.main()
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except SystemExit as system_exit:
        return system_exit.code or 0
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    return 0


def _has_released_resources(expected_descriptors):
    if any(not thread.daemon for thread in threading.enumerate()[1:]):
        return False
    # A full collection is slow, and is rarely necessary.
    for generation in (1, 2):
        gc.collect(generation)
        if _list_descriptors() == expected_descriptors:
            return True
    return False


def _list_descriptors():
    return set(os.listdir("/dev/fd"))  # noqa: PTH208


def _share_compiled_statements():
    """Give every store engine the same cache of compiled statements."""
    cache, create_store_engine = _CompiledStatementCache(), Database.create_store_engine

    def create_engine_with_cache(*arguments, **options):
        engine = create_store_engine(*arguments, **options)
        engine.update_execution_options(compiled_cache=cache)
        return engine

    Database.create_store_engine = create_engine_with_cache


def _cache_typer_commands():
    """Build the parser of each group of commands only once."""
    commands, build_command = {}, typer.main.get_command

    def get_command(app):
        key = app, *app.registered_groups
        if key not in commands:
            commands[key] = build_command(app)
        return commands[key]

    typer.main.get_command = get_command
