"""Records the statements that this process sends to a store, so that they can be replayed."""

import ast
import re
import traceback
from functools import partial
from pathlib import Path

from sqlalchemy import Engine, event

from orchestrator.store import compiled_statements

_STORE_DIRECTORY = Path(compiled_statements.__file__).parent
_EXECUTING_CALL = re.compile(
    r"connection\.(execute|scalars?)|execute_in_chunks"
    r"|compiled_statements\.(fetch_rows|execute_write|execute_many)"
)
#: Their statements are DDL, or have no parameters.
_SCHEMA_MODULES = {"schema.py", "views.py", "migrations", "routines"}


class StatementRecorder:
    def __init__(self, monkeypatch):
        #: Functions that each run one recorded statement on the connection passed to them.
        self.replays = []
        self._executed_lines = set()
        self._is_recording = True
        event.listen(Engine, "before_execute", self._record_execution)
        for name in ("fetch_rows", "execute_write", "execute_many"):
            monkeypatch.setattr(
                compiled_statements,
                name,
                partial(self._record_direct_call, getattr(compiled_statements, name)),
            )

    def close(self):
        self._is_recording = False
        event.remove(Engine, "before_execute", self._record_execution)

    def find_unexecuted_calls(self):
        """Return "module.py:line" for each call in the store package that has sent no statement."""
        return [
            f"{path.name}:{node.lineno}"
            for path in sorted(_STORE_DIRECTORY.rglob("*.py"))
            if _SCHEMA_MODULES.isdisjoint(path.relative_to(_STORE_DIRECTORY).parts)
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.Call)
            and _EXECUTING_CALL.fullmatch(ast.unparse(node.func))
            and (str(path), node.lineno) not in self._executed_lines
        ]

    def _record_execution(self, connection, statement, multiparams, params, options):
        if getattr(statement, "is_dml", False) or getattr(statement, "is_select", False):
            self._add_replay(lambda target: target.execute(statement, multiparams or params))

    def _record_direct_call(self, function, connection, statement, values):
        if values and self._is_recording:
            self._add_replay(lambda target: function(target, statement, values))
        return function(connection, statement, values)

    def _add_replay(self, replay):
        self.replays.append(replay)
        frames = traceback.walk_stack(None)
        self._executed_lines.update((frame.f_code.co_filename, line) for frame, line in frames)
