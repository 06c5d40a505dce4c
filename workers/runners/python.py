"""Runs a Python function in a reusable child interpreter.

In the child, the function can use multiprocessing, be killed with its descendants, and crash
without ending the handler. Reuse avoids the cost of starting an interpreter for each execution.
"""

import ast
import json
import site
import socket
import sys
from contextlib import suppress
from pathlib import Path

from orchestrator.config.project import Project
from orchestrator.config.python_sources import find_function
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import Failure, ProcessFailed
from orchestrator.model.parameters import get_parameter_key
from orchestrator.model.process import Definition
from orchestrator.system.process_group import ProcessGroup, describe_exit
from orchestrator.system.process_marker import EXECUTION_VARIABLE, INTERPRETER_LABELS
from workers.context import ExecutionContext
from workers.runners.base import Runner
from workers.runners.environment import build_base_environment
from workers.runners.parameter_spelling import check_parameter_spelling

_CHILD_SCRIPT = Path(__file__).with_name("python_child.py")
_EXIT_TIMEOUT_SECONDS = 2
_POLL_INTERVAL_SECONDS = 0.1
#: Distinct, so that terminating one interpreter's processes does not affect another's.
_unused_labels = iter(INTERPRETER_LABELS)


class _ChildInterpreter:
    """A process that runs `python_child.py`, and the socket over which it takes requests."""

    def __init__(self, project: Project, log_address: str) -> None:
        self.label = next(_unused_labels)
        self.channel, child_socket = socket.socketpair()
        with child_socket:
            # -B, because cached bytecode counts as current if its source changed within the second.
            arguments = [sys.executable, "-PB", str(_CHILD_SCRIPT), str(child_socket.fileno())]
            # Not -u, which would not reach the interpreters that multiprocessing starts.
            environment = build_base_environment(project, log_address) | {
                "PYTHONUNBUFFERED": "1",
                EXECUTION_VARIABLE: str(self.label),
            }
            self.group = ProcessGroup(arguments, project.root, environment, [child_socket.fileno()])
        self.group.watch_descriptor(self.channel.fileno())

    def call_function(self, context: ExecutionContext) -> bytes | None:
        """Call the execution's function in the child, and return the one-line response.

        Return None if the child died or the execution was stopped.
        """
        request, response = _build_request(context), b""
        write_output = context.reports.write_output
        with suppress(OSError):
            self.channel.sendall(json.dumps(request).encode() + b"\n")
            while not context.stop_status:
                if self.group.forward_output(write_output, _POLL_INTERVAL_SECONDS):
                    response += (chunk := self.channel.recv(65536))
                    if not chunk:
                        break
                    if response.endswith(b"\n"):
                        self.group.drain_output(write_output)
                        return response
                elif self.group.process.poll() is not None:
                    # A process that the child forked is holding the channel open.
                    break
        return None


class PythonRunner(Runner):
    def __init__(self) -> None:
        self._child: _ChildInterpreter | None = None
        #: By `module:function`. A runner serves one run of a batch, whose code does not change.
        self._declared_keys: dict[str, set[str]] = {}
        #: The startup inputs of `_child`, from `prepare_resources` until its first use.
        self._prepared_inputs: object = None

    def prepare_resources(self, project: Project, log_address: str) -> None:
        self._prepared_inputs = _read_startup_inputs(project, log_address)
        self._child = _ChildInterpreter(project, log_address)

    def run(self, context: ExecutionContext) -> None:
        if context.definition.parameters:
            check_parameter_spelling(context, self._get_declared_keys(context))
        project, log_address = context.project, context.log_address
        inputs, self._prepared_inputs = self._prepared_inputs, None
        is_outdated = inputs is not None and inputs != _read_startup_inputs(project, log_address)
        if is_outdated or (self._child and self._child.group.process.poll() is not None):
            self.close()
        self._child = child = self._child or _ChildInterpreter(project, log_address)
        child.group.mark_execution(context.execution_id)
        response = child.call_function(context)
        failure, is_reusable = (None, False) if response is None else json.loads(response)
        was_never_called = failure and failure.pop("never_called", False)
        if was_never_called or (response is not None and failure is None):
            if not is_reusable:
                self.close()
            if failure is None:
                return
            context.effects.record_start_failure()
            raise ProcessFailed(Failure(**failure))

        # Threads and programs that a failed function left running would overlap its next attempt.
        self._child = None
        if response is None and not context.stop_status:
            child.group.wait_for_exit(_EXIT_TIMEOUT_SECONDS)
        child.group.terminate(context.reports.write_output, context.execution_id)
        child.channel.close()
        if failure:
            raise ProcessFailed(Failure(**failure))
        context.raise_if_stopped()
        exit_code = child.group.process.returncode
        message = f"The Python process {describe_exit(exit_code)} before the function returned."
        raise ProcessFailed(Failure(message, number=exit_code))

    def _get_declared_keys(self, context: ExecutionContext) -> set[str]:
        function_path = context.definition.body
        if function_path not in self._declared_keys:
            names = self.get_parameter_names(context.definition, context.project)
            self._declared_keys[function_path] = set(map(get_parameter_key, names or ()))
        return self._declared_keys[function_path]

    @classmethod
    def get_parameter_names(cls, definition: Definition, project: Project) -> set[str] | None:
        """Return the function's parameter names, or None if its definition is not found.

        The source is parsed and not imported, because an import would run arbitrary user code.
        """
        module_name, _, function_name = definition.body.partition(":")
        stem = project.root.joinpath(*module_name.split("."))
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            with suppress(OSError, SyntaxError, ValueError):
                if node := find_function(ast.parse(path.read_bytes()), function_name):
                    arguments = node.args.posonlyargs + node.args.args + node.args.kwonlyargs
                    return {argument.arg for argument in arguments}
        return None

    def close(self) -> None:
        if child := self._child:
            self._child = None
            child.channel.close()
            if child.group.wait_for_exit(_EXIT_TIMEOUT_SECONDS):
                child.group.release()
            else:
                child.group.terminate(lambda _: None, child.label, grace_seconds=0)


def _read_startup_inputs(project: Project, log_address: str) -> object:
    """Return a value that changes with anything that an interpreter reads only when it starts."""
    # A newly installed package can add a .pth file.
    site_directories = filter(Path.exists, map(Path, site.getsitepackages()))
    return (
        project.root,
        build_base_environment(project, log_address),
        [directory.stat().st_mtime_ns for directory in site_directories],
    )


def _build_request(context: ExecutionContext) -> dict[str, object]:
    values, errors = {}, {}
    for name in context.parameters:
        try:
            values[name] = context.parameters[name]
        except InvalidInputError as error:
            # The error matters only if the function declares this parameter.
            errors[name] = str(error)
    return {"function_path": context.definition.body, "values": values, "errors": errors}
