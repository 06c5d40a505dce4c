"""The registry of process kinds: each kind's XML syntax, and the plugins that add kinds.

A plugin registers a runner in the entry point group `orchestrator.runners`. For an XML element of
its own, it also registers a `KindSpec` in the group `orchestrator.kinds`.
"""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.kinds import (
    CopyOptions,
    KindOptions,
    LoadOptions,
    OptionValue,
    PackageOptions,
    PluginOptions,
    ProcedureOptions,
    ProcessKind,
)
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition, WriteMode

#: The values of Sprockit 2's `Type` attribute for `ProcessKind.OBJECT`, in lower case.
OBJECT_TYPES = ("table", "view", "function", "file")


@dataclass(frozen=True)
class KindSpec:
    """How a process file declares one kind of process."""

    #: The value of `Definition.kind`, and the name of the runner's entry point.
    name: str
    #: The child of <Process> that selects this kind, if there is one.
    element: str | None = None
    #: For each attribute of `element`, a function that converts its text or raises ValueError.
    attributes: Mapping[str, Callable[[str], OptionValue]] = frozendict()
    required: tuple[str, ...] = ()
    #: Whether `element` must contain text, which becomes `Definition.body`.
    has_text: bool = False
    #: Returns an error message for each further rule that a definition breaks.
    validate: Callable[[Definition], Iterable[str]] | None = None
    #: Whether a `file` attribute can name a file that holds the text.
    accepts_file: bool = False
    normalize_text: Callable[[str], str] = str.strip
    #: The type of `Definition.options`, or None if the kind has no options.
    options_type: type[KindOptions] | None = PluginOptions
    #: Whether `element` can contain text, although `has_text` is false.
    has_optional_text: bool = False


def _validate_function_name(definition: Definition) -> Iterator[str]:
    module, _, function = definition.body.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
        yield "<Python> must name a function as module:function, such as etl.orders:load."


def _validate_copy(definition: Definition) -> Iterator[str]:
    options = definition.get_options(CopyOptions)
    if bool(options.table) == bool(definition.body.strip()):
        yield "<Copy> needs either a 'table', or a query as its text or 'file'. Give it one."
    if options.cursor is None and options.overlap_row_count != CopyOptions().overlap_row_count:
        yield "<Copy> has 'overlapRows', but no 'cursor'. Add a cursor, or remove the attribute."


def _validate_load(definition: Definition) -> Iterator[str]:
    options, table = definition.get_options(LoadOptions), definition.output_table
    if not options.file:
        yield "<Load> needs a 'file' attribute. Add one."
    if options.on_change == "replace" and table and table.mode is WriteMode.MERGE:
        yield (
            'onChange="replace" would delete rows whose keys other files also have. Remove it '
            'from <Load>: mode="merge" merges a changed file again.'
        )


def _dedent_command(text: str) -> str:
    """Return the command `text` without its XML indentation and surrounding whitespace.

    The indentation would break a here-document.
    """
    return textwrap.dedent(text).strip()


_BUILT_IN_SPECS = {
    spec.name: spec
    for spec in (
        KindSpec(ProcessKind.SQL, "Sql", has_text=True, accepts_file=True, options_type=None),
        KindSpec(
            ProcessKind.PYTHON,
            "Python",
            has_text=True,
            validate=_validate_function_name,
            options_type=None,
        ),
        KindSpec(
            ProcessKind.COMMAND,
            "Command",
            has_text=True,
            normalize_text=_dedent_command,
            options_type=None,
        ),
        KindSpec(
            ProcessKind.COPY,
            "Copy",
            validate=_validate_copy,
            accepts_file=True,
            options_type=CopyOptions,
            has_optional_text=True,
        ),
        KindSpec(ProcessKind.LOAD, "Load", validate=_validate_load, options_type=LoadOptions),
        KindSpec(ProcessKind.PROCEDURE, options_type=ProcedureOptions),
        KindSpec(ProcessKind.SSIS, options_type=PackageOptions),
        KindSpec(ProcessKind.OBJECT, options_type=None),
    )
}


def get_kind_spec(kind: str) -> KindSpec:
    """Return the spec of `kind`, or a default spec if `kind` has no registered `KindSpec`."""
    return _BUILT_IN_SPECS.get(kind) or _load_plugin_specs().get(kind.casefold()) or KindSpec(kind)


def list_kind_specs() -> list[KindSpec]:
    return [*_BUILT_IN_SPECS.values(), *_load_plugin_specs().values()]


def get_kind_for_type(type_name: str) -> str:
    """Return the kind that Sprockit 2's `Type` attribute selects."""
    key = type_name.lower()
    if key in OBJECT_TYPES:
        return ProcessKind.OBJECT
    kinds = (ProcessKind.PROCEDURE, ProcessKind.SSIS)
    return next((kind for kind in kinds if kind.lower() == key), type_name)


def get_kind_for_object(object_name: str) -> str:
    """Return the kind of a process that specifies only `object_name` to run.

    The kind is SSIS for a `.dtsx` package, and otherwise a procedure.
    """
    is_package = normalize_name(object_name).endswith(".dtsx")
    return ProcessKind.SSIS if is_package else ProcessKind.PROCEDURE


@cache
def get_runner_entry_points() -> dict[str, EntryPoint]:
    """Return the entry point of each installed runner, by its kind's case-folded name."""
    return {entry.name.casefold(): entry for entry in entry_points(group="orchestrator.runners")}


def get_service_entry_point(name: str) -> EntryPoint:
    """Return the entry point `name`, through which this package calls `workers`."""
    for entry_point in entry_points(group="orchestrator.services", name=name):
        return entry_point
    raise PreconditionError("sprockit-orchestrator is not installed here. Install it with pip.")


@cache
def _load_plugin_specs() -> dict[str, KindSpec]:
    """Return the plugins' specs by case-folded name. Raise InvalidInputError for an invalid one."""
    specs: dict[str, KindSpec] = {}
    for entry_point in entry_points(group="orchestrator.kinds"):
        subject = f"The entry point '{entry_point.name}' in orchestrator.kinds"
        try:
            spec = entry_point.load()
        except Exception as error:
            raise InvalidInputError(
                f"{subject} cannot be loaded: {type(error).__name__}: {error}. Repair or uninstall "
                "its package."
            ) from error
        key = entry_point.name.casefold()
        if not isinstance(spec, KindSpec) or spec.name.casefold() != key:
            raise InvalidInputError(
                f"{subject} must refer to a KindSpec with name='{entry_point.name}'."
            )
        if key in specs or key in map(str.casefold, _BUILT_IN_SPECS):
            raise InvalidInputError(f"{subject} has the name of another kind. Uninstall one.")
        specs[key] = spec
    return specs
