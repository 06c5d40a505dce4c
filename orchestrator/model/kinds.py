"""The built-in kinds of process, their run-time traits, and the options of each kind.

`orchestrator.config.kinds` holds each kind's XML syntax, and loads the kinds that plugins add.
"""

from enum import StrEnum
from typing import NamedTuple

from orchestrator.model.records import Record


class ProcessKind(StrEnum):
    """The built-in kinds. `Definition.kind` can also be any name that a plugin registers."""

    COMMAND = "Command"
    PYTHON = "Python"
    SQL = "Sql"
    PROCEDURE = "Procedure"
    SSIS = "Ssis"
    COPY = "Copy"
    LOAD = "Load"
    #: A table, view or file, which is declared only to order the processes that use it.
    OBJECT = "Object"


class KindTraits(NamedTuple):
    """The capabilities of a process kind. A plugin's kind has the defaults."""

    is_runnable: bool = True
    #: The body is a SQL script.
    is_sql_script: bool = False
    #: The body names a procedure or a view, and its first part can name the connection.
    calls_procedure: bool = False
    #: The process only reads its source, and its only effect is to write its output table.
    is_transfer: bool = False
    #: The process reads files, and uses its connection only for its output table.
    reads_files: bool = False
    #: The body names a Python function, as `module:function`.
    calls_function: bool = False
    #: The body is a shell command.
    is_shell_command: bool = False
    #: The runner records its intent before any side effect. Otherwise one can occur at any time.
    records_effect_intent: bool = False
    #: A lost execution can leave work on another machine, which a handler must then terminate.
    can_leave_orphans: bool = True
    #: The default connection, if the kind connects to a package catalog and not to user tables.
    catalog_connection: str | None = None

    @property
    def runs_sql(self) -> bool:
        return self.is_sql_script or self.calls_procedure

    @property
    def runs_project_code(self) -> bool:
        """Whether the process runs the project's files on the worker, with no database login."""
        return self.calls_function or self.is_shell_command


_PLUGIN_TRAITS = KindTraits()
_TRAITS_BY_KIND: dict[str, KindTraits] = {
    ProcessKind.COMMAND: KindTraits(is_shell_command=True, can_leave_orphans=False),
    ProcessKind.PYTHON: KindTraits(calls_function=True, can_leave_orphans=False),
    ProcessKind.SQL: KindTraits(is_sql_script=True, records_effect_intent=True),
    ProcessKind.PROCEDURE: KindTraits(calls_procedure=True, records_effect_intent=True),
    ProcessKind.SSIS: KindTraits(records_effect_intent=True, catalog_connection="SSISDB"),
    ProcessKind.COPY: KindTraits(is_sql_script=True, is_transfer=True, records_effect_intent=True),
    ProcessKind.LOAD: KindTraits(is_transfer=True, reads_files=True, records_effect_intent=True),
    ProcessKind.OBJECT: KindTraits(is_runnable=False, can_leave_orphans=False),
}


def get_kind_traits(kind: str) -> KindTraits:
    return _TRAITS_BY_KIND.get(kind, _PLUGIN_TRAITS)


class ProcedureOptions(Record, frozen=True, tag="procedure"):
    try_catch: bool = True
    fail_on_return_code: bool = True


#: Any other name is that of a customized logging level.
SSIS_LOGGING_LEVELS = {"none": 0, "basic": 1, "performance": 2, "verbose": 3, "runtimelineage": 4}


class PropertyOverride(Record, frozen=True):
    """The value to set for the property at `path` in an SSIS package."""

    path: str
    value: str


class PackageOptions(Record, frozen=True, tag="package"):
    environment: str | None = None
    logging_level: str | None = None
    use_32_bit: bool = False
    overrides: tuple[PropertyOverride, ...] = ()


class CopyOptions(Record, frozen=True, tag="copy"):
    #: The source table. None if the definition's body is a query.
    table: str | None = None
    #: The column whose values increase as rows are inserted or updated.
    cursor: str | None = None
    #: The minimum number of the newest copied rows that an incremental copy reads again.
    overlap_row_count: int = 10_000


class LoadOptions(Record, frozen=True, tag="load"):
    """The attributes of <Load>. A format option that is None is detected from each file."""

    #: A file pattern.
    file: str = ""
    delimiter: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    #: csv, jsonl or parquet.
    file_format: str | None = None
    #: 1-based line numbers in a CSV file.
    header_line: int | None = None
    data_line: int | None = None
    footer_row_count: int | None = None
    #: The names of a CSV file's columns. Without `header_line`, the file has no header.
    column_names: tuple[str, ...] = ()
    #: Comma-separated `name type` pairs. `column_types` gives them parsed.
    column_types_text: str = ""
    #: A CSV value that means NULL, besides the empty one.
    null_marker: str | None = None
    #: fail, replace or append.
    on_change: str = "fail"

    @property
    def column_types(self) -> list[tuple[str, str]]:
        """The column name and the type name of each pair in `column_types_text`."""
        pairs = (pair.lower().split() for pair in self.column_types_text.split(","))
        return [(" ".join(words[:-1]), words[-1]) for words in pairs if words]


type OptionValue = str | int | float | bool


class PluginOptions(Record, frozen=True, tag="plugin"):
    """The attributes of a plugin's XML element. They can be decoded without the plugin."""

    values: frozendict[str, OptionValue] = frozendict()


type KindOptions = ProcedureOptions | PackageOptions | CopyOptions | LoadOptions | PluginOptions
