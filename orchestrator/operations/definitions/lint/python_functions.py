"""Checks the function of a <Python> process, without importing its module."""

import ast
import sys
from collections.abc import Container, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from symtable import symtable

from orchestrator.config.project import Project
from orchestrator.config.python_sources import find_function
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.process import Definition
from orchestrator.operations.definitions.lint.findings import Finding
from orchestrator.operations.definitions.parameter_values import (
    format_unset_parameters,
    list_unset_parameters,
)


class FunctionChecker:
    def __init__(self, project: Project, output_file_names: Container[str]) -> None:
        """Create a checker. A process may generate a module in `output_file_names`."""
        self._project = project
        self._output_file_names = output_file_names
        self._modules: dict[str, tuple[ast.Module, set[str] | None]] = {}

    def check_function(self, definition: Definition) -> Iterator[Finding]:
        module_name, _, attribute_path = definition.body.partition(":")
        if f"{module_name.rpartition('.')[2]}.py" in self._output_file_names:
            return
        subject = f"The function of '{definition.name}'"
        if (spec := _find_module(self._project.root, module_name)) is None:
            message = f"is in the module '{module_name}', which is not in the project or installed."
            yield Finding(definition.name, f"{subject} {message}")
        elif spec.origin and spec.origin.endswith(".py"):
            try:
                module, names = self._parse_module(spec.origin)
            except (OSError, SyntaxError, ValueError, RecursionError) as error:
                yield Finding(definition.name, f"{subject} cannot be imported: {error}.")
                return
            name = attribute_path.partition(".")[0]
            if names is not None and name not in names:
                message = f"is not defined: module '{module_name}' has no '{name}'."
                yield Finding(
                    definition.name, f"{subject} {message}{format_suggestion(name, names)}"
                )
            elif unset_names := list_unset_parameters(
                self._project, definition, _list_required_parameters(module, attribute_path)
            ):
                yield Finding(definition.name, format_unset_parameters(subject, unset_names))

    def _parse_module(self, path: str) -> tuple[ast.Module, set[str] | None]:
        """Return the module at `path` and its global names, which are None if they are dynamic."""
        if path not in self._modules:
            source = Path(path).read_bytes()
            module = ast.parse(source, path)
            names = set(symtable(source, path, "exec").get_identifiers())  # type: ignore[arg-type]
            is_dynamic = not names.isdisjoint(("__getattr__", "exec", "setattr")) or any(
                (isinstance(node, ast.alias) and node.name == "*")
                or (isinstance(node, ast.Name) and node.id == "globals")
                for node in ast.walk(module)
            )
            self._modules[path] = module, None if is_dynamic else names
        return self._modules[path]


def _find_module(root: Path, name: str) -> ModuleSpec | None:
    """Return the specification of the module `name`, or of a module that may provide it."""
    first_part, *later_parts = name.split(".")
    spec = _find_in_directories(first_part, [str(root), *sys.path])
    if spec is None and first_part:
        spec = find_spec(first_part)
    for part in later_parts:
        if spec is None:
            break
        if spec.submodule_search_locations is None:
            # A module can register a submodule when it is imported, as `os` does for `os.path`.
            return ModuleSpec(name, None) if first_part in sys.stdlib_module_names else None
        spec = _find_in_directories(part, list(spec.submodule_search_locations))
    return spec


def _find_in_directories(name: str, directories: list[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, directories)
    if spec and spec.origin is None:
        # The path of a namespace package would be computed again from `sys.path`.
        spec.submodule_search_locations = [str(Path(path, name)) for path in directories]
    return spec


def _list_required_parameters(module: ast.Module, name: str) -> list[str]:
    function = find_function(module, name)
    # A decorator may supply arguments.
    if function is None or function.decorator_list:
        return []
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return [
        *(argument.arg for argument in positional[: len(positional) - len(arguments.defaults)]),
        *(argument.arg for argument, default in keywords if default is None),
    ]
