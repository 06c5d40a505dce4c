"""Loads a project's `.env` files into the environment of this program.

Their variables are then masked, withheld and inherited like any other environment variable.
"""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

lazy from dotenv.parser import parse_stream
lazy from dotenv.variables import Variable, parse_variables

from orchestrator.config.files import is_path_present, read_marked_text
from orchestrator.model.errors import Diagnostic, InvalidConfigurationError, SourceLocation

DOTENV_FILE = ".env"
SKIP_VARIABLE = "ORCHESTRATOR_SKIP_DOTENV"

_ENVIRONMENT_VARIABLE = "ORCHESTRATOR_ENV"
#: A `${NAME}` in these is expanded where the URL is used, which percent-encodes a password.
_URL_VARIABLES = ("ORCHESTRATOR_STORE", "ORCHESTRATOR_BROKER")
_NAME_PATTERN = re.compile(r"[A-Za-z_][\w.-]*")
_SINGLE_QUOTED_PATTERN = re.compile(r"[^=]*=\s*'")
# It does not quote the line, which may contain a password.
_SYNTAX_MESSAGE = (
    "The line is not NAME=VALUE or a # comment. Check that each quote is closed, and that nothing "
    f"follows a closing quote. If the file is for another program, set {SKIP_VARIABLE}=1."
)


class _Assignment(NamedTuple):
    text: str
    #: Whether a `${NAME}` in `text` stays unexpanded.
    is_literal: bool
    location: SourceLocation


def load_dotenv_files(root: Path, parent_root: Path | None) -> None:
    """Set each variable in the `.env` files of `root` that the environment does not have.

    `parent_root` is the project of the process that runs this program, or None outside a process.
    """
    # A process has inherited its own project's variables, except those that must stay withheld.
    if os.environ.get(SKIP_VARIABLE, "0") not in ("", "0") or parent_root == root:
        return
    environment: Mapping[str, str] = os.environ
    if parent_root:
        # What the parent took from its files must not override this project's files.
        parent_values = _read_values(parent_root, os.environ)
        environment = {n: v for n, v in os.environ.items() if parent_values.get(n) != v}
    values = _read_values(root, environment)
    os.environ.update({name: value for name, value in values.items() if name not in environment})


def _read_values(root: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables of `.env`, overridden by those of `.env.ENVIRONMENT`.

    A variable comes from `environment`, or else from the files, or else from `os.environ`, which
    also has the values that a parent project took from its files.
    """
    assignments = _parse_file(root / DOTENV_FILE)

    def get_value(name: str, referrers: tuple[str, ...] = ()) -> str:
        text, is_literal, location = assignments[name]
        if is_literal:
            return text
        parts = []
        for atom in parse_variables(text):
            if not isinstance(atom, Variable):
                parts.append(atom.resolve({}))
                continue
            value = environment.get(atom.name)
            if value is None and atom.name in assignments.keys() - {name, *referrers}:
                value = get_value(atom.name, (name, *referrers))
            if value is None:
                value = os.environ.get(atom.name)
            if not value and atom.default is not None:
                value = atom.default
            if value is None:
                message = (
                    f"The value of {name} has a ${{...}} reference to a variable that is not set. "
                    "Set that variable, or put the value in single quotes to keep it as written."
                )
                raise InvalidConfigurationError([Diagnostic(location, message)])
            parts.append(value)
        return "".join(parts)

    environment_name = environment.get(_ENVIRONMENT_VARIABLE)
    if environment_name is None and _ENVIRONMENT_VARIABLE in assignments:
        environment_name = get_value(_ENVIRONMENT_VARIABLE)
    if environment_name is None:
        environment_name = os.environ.get(_ENVIRONMENT_VARIABLE)
    if environment_name:
        overrides = _parse_file(root / f"{DOTENV_FILE}.{environment_name}")
        overrides.pop(_ENVIRONMENT_VARIABLE, None)
        assignments |= overrides
    # The project has been chosen already, and a nested command must choose the same one.
    return {name: get_value(name) for name in assignments if name != "ORCHESTRATOR_PROJECT"}


def _parse_file(path: Path) -> dict[str, _Assignment]:
    # A virtual environment can be a directory named `.env`.
    if not is_path_present(path) or path.is_dir():
        return {}
    assignments, diagnostics = {}, []
    for binding in parse_stream(io.StringIO(read_marked_text(path, path.name))):
        source, line = binding.original
        leading_whitespace = source.removesuffix(source.lstrip())
        location = SourceLocation(path.name, line + leading_whitespace.count("\n"))
        if binding.key and binding.value is not None and _NAME_PATTERN.fullmatch(binding.key):
            is_literal = binding.key in _URL_VARIABLES or _SINGLE_QUOTED_PATTERN.match(source)
            assignments[binding.key] = _Assignment(binding.value, bool(is_literal), location)
        elif binding.error or binding.key:
            diagnostics.append(Diagnostic(location, _SYNTAX_MESSAGE))
    if diagnostics:
        raise InvalidConfigurationError(diagnostics)
    return assignments
