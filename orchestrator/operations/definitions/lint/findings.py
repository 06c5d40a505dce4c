"""The result of a check, and the SQL texts that the checks examine."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.databases import describe_url
from orchestrator.databases.line_markers import find_source_location
from orchestrator.databases.script import Statement
from orchestrator.inference import TableAccess
from orchestrator.inference.process_analyzer import ProcessAnalyzer, build_query_definition
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.process import Definition


class Finding(NamedTuple):
    #: The name of the process.
    process: str
    message: str
    #: False if the check could not decide, so that `--strict` does not fail.
    is_warning: bool = True


class SqlUnit(NamedTuple):
    """The script or procedure of a process, or the query of one of its checks or waits."""

    #: Names the unit at the start of a message.
    subject: str
    #: The process, with the unit as its body.
    definition: Definition
    #: Empty for a procedure.
    statements: list[Statement]
    #: The analyzer's dialect, or None if the SQL cannot be analyzed.
    dialect: str | None
    access: TableAccess | None
    #: The unit is a <Check> or a <WaitFor>.
    is_condition: bool

    def format_line(self, line: int) -> str:
        """Return the position of `line` in the script, or in the file that the script includes."""
        return str(find_source_location(self.definition.script, line) or f"line {line}")


def list_sql_units(
    project: Project, analyzer: ProcessAnalyzer, definition: Definition
) -> Iterator[SqlUnit]:
    name = f"'{definition.name}'"
    queries = [(f"Check '{c.name}' of {name}", c.query, c.connection) for c in definition.checks]
    queries += (
        (f"A <WaitFor> of {name}", w.query, w.connection) for w in definition.waits if w.query
    )
    sources = [(f"The SQL of {name}", definition)] if definition.traits.runs_sql else []
    sources += (
        (subject, build_query_definition(project, definition, query, connection))
        for subject, query, connection in queries
    )
    for subject, source in sources:
        try:
            connection = project.get_representative_connection(source) or ""
            url = project.connections[project.resolve_connection_name(connection)]
            database = describe_url(url, project.root).database
        except InvalidInputError:
            # The validation of the definition reports this.
            continue
        yield SqlUnit(
            subject,
            source,
            database.split_script(source.script) if source.traits.is_sql_script else [],
            database.sql_dialect,
            analyzer.analyze_process(source).access,
            is_condition=source is not definition,
        )
