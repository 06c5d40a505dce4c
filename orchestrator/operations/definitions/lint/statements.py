"""Has the server compile each statement, to find syntax errors and unknown columns.

The server compiles a statement against today's tables. So an error about a column is reported
only if no process can change the statement's tables in a way that corrects it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.databases.base import REQUEST_TIMEOUT_SECONDS
from orchestrator.databases.compile_errors import CompileError, CompileErrorKind
from orchestrator.databases.script import Statement
from orchestrator.databases.timeouts import enforce_request_timeout
from orchestrator.inference import LiveCatalog, analyze_script
from orchestrator.inference.parsing.parser import UNKNOWN_STATEMENT
from orchestrator.inference.process_analyzer import ProcessAnalyzer, format_unresolved_statements
from orchestrator.inference.summary import SqlAction, StepFlag
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.operations.definitions.lint.findings import Finding, SqlUnit
from orchestrator.operations.definitions.lint.table_creators import TableCreators

_WORD_PATTERN = re.compile(r"\w+")
#: SQL that can give a table a column which the SQL does not name.
_IMPLICIT_COLUMNS_PATTERN = re.compile(
    r"\*\s*(?:,|\)\s*\.|FROM\b|INTO\b)|[(,]\s*LIKE\b|\bAS\s+TABLE\b|\bPARTITION\s+OF\b"
    r"|\b(?:INHERITS?|RENAME\s+TO|SET\s+SCHEMA|TRANSFER|sp_rename|EXEC|EXECUTE|CALL|VIRTUAL)\b",
    re.IGNORECASE,
)
_INVALID_QUERY_REASONS = ("cannot be parsed", UNKNOWN_STATEMENT, "calls the unknown procedure")
_METADATA_COLUMN_PREFIX = "sprockit_"


class _ScriptFacts(NamedTuple):
    """What the statements of a script reveal about the columns that it may define."""

    #: The number of statements that have each case-folded word.
    word_counts: Counter[str]
    implicit_column_count: int


class StatementChecker:
    def __init__(
        self, project: Project, analyzer: ProcessAnalyzer, creators: TableCreators
    ) -> None:
        self._project = project
        self._analyzer = analyzer
        self._creators = creators
        self._failed_catalogs: set[LiveCatalog] = set()
        self._script_facts: dict[int, _ScriptFacts] = {}
        self._get_definition_words = cache(self._list_definition_words)

    def check_statements(self, unit: SqlUnit, *, follows_unknown_code: bool) -> Iterator[Finding]:
        """Yield a finding for each invalid statement of `unit`.

        If `follows_unknown_code`, any table may change first, so only a syntax error is a warning.
        """
        if not (unit.dialect and unit.statements):
            return
        catalog = self._analyzer.get_live_catalog(unit.definition, unit.dialect)
        findings: list[Finding] = []
        if isinstance(catalog, LiveCatalog) and catalog not in self._failed_catalogs:
            try:
                findings += self._compile_statements(unit, catalog, follows_unknown_code)
            except ProcessFailed as error:
                self._failed_catalogs.add(catalog)
                message = "and the later SQL on its connection could not be checked"
                findings.append(Finding(unit.definition.name, f"{unit.subject} {message}: {error}"))
        yield from findings or _check_condition_syntax(unit)

    def _compile_statements(
        self, unit: SqlUnit, catalog: LiveCatalog, follows_unknown_code: bool
    ) -> Iterator[Finding]:
        summary = catalog.summary_cache.get_summary(unit.definition.script, catalog.dialect)
        default_database = (catalog.default_database.database or "").casefold()
        context_lines = (
            step.line
            for step in summary
            if step.action is SqlAction.SEARCH_PATH
            or (step.action is SqlAction.USE and step.name[0].casefold() != default_database)
        )
        # From this line, the session that compiles the script resolves names differently.
        context_line = next(context_lines, None)
        temporary_names = {s.name[-1].casefold() for s in summary if s.flag is StepFlag.TEMPORARY}
        for statement in unit.statements:
            if (error := _find_compile_error(catalog, statement)) is None:
                continue
            last_line = statement.line + statement.text.count("\n")
            if error.kind is not CompileErrorKind.SYNTAX and (
                (context_line and context_line <= last_line)
                or not temporary_names.isdisjoint(_list_words(statement.text))
                or self._can_process_correct(unit, statement, error)
            ):
                continue
            cause = collapse_whitespace(error.message)
            position = unit.format_line(statement.line)
            message = f"{unit.subject} is invalid in the statement at {position}: {cause}"
            is_certain = error.kind is CompileErrorKind.SYNTAX or not follows_unknown_code
            yield Finding(unit.definition.name, message, is_warning=is_certain)

    def _can_process_correct(
        self, unit: SqlUnit, statement: Statement, error: CompileError
    ) -> bool:
        """Return whether `statement` may be valid after the project's DDL has run."""
        column_words = _list_words(error.column)
        connection = self._project.get_representative_connection(unit.definition) or ""
        if column_words and column_words <= self._get_definition_words(connection):
            return True
        catalog = self._analyzer.get_catalog(unit.definition, unit.dialect or "")
        access = analyze_script(error.query or statement.text, catalog)
        for name in (*access.reads, *access.indexes, *access.list_changed_tables()):
            for creator in self._creators.list_creators(name):
                if creator.unit is None or error.kind is not CompileErrorKind.UNKNOWN_COLUMN:
                    return True
                # A batch of several statements can define the table that it uses.
                is_definition = {"CREATE", "ALTER"}.intersection(statement.words)
                excluded = statement if creator.unit is unit and not is_definition else None
                if self._can_define_column(creator.unit, error.column, excluded):
                    return True
        return False

    def _can_define_column(self, unit: SqlUnit, column: str, excluded: Statement | None) -> bool:
        """Return whether a statement of `unit`, other than `excluded`, may define `column`."""
        if id(unit) not in self._script_facts:
            self._script_facts[id(unit)] = _get_script_facts(unit.statements)
        facts = self._script_facts[id(unit)]
        excluded_facts = _get_script_facts([excluded] if excluded else [])
        return (
            column.casefold().startswith(_METADATA_COLUMN_PREFIX)
            or facts.implicit_column_count > excluded_facts.implicit_column_count
            or all(
                facts.word_counts[w] > excluded_facts.word_counts[w] for w in _list_words(column)
            )
        )

    def _list_definition_words(self, connection: str) -> set[str]:
        """Return the words in the `definitions` of `connection`, which may not be deployed yet."""
        return _list_words(" ".join(self._analyzer.get_definition_scripts(connection).values()))


def _find_compile_error(catalog: LiveCatalog, statement: Statement) -> CompileError | None:
    with enforce_request_timeout(catalog.session, REQUEST_TIMEOUT_SECONDS):
        return catalog.session.find_compile_error(statement)


def _get_script_facts(statements: list[Statement]) -> _ScriptFacts:
    return _ScriptFacts(
        Counter(word for statement in statements for word in _list_words(statement.text)),
        sum(bool(_IMPLICIT_COLUMNS_PATTERN.search(statement.text)) for statement in statements),
    )


def _list_words(text: str) -> set[str]:
    return set(_WORD_PATTERN.findall(text.casefold()))


def _check_condition_syntax(unit: SqlUnit) -> Iterator[Finding]:
    """Yield a finding if the analyzer cannot parse the query of a <Check> or a <WaitFor>."""
    statements = unit.access.unresolved_statements if unit.is_condition and unit.access else ()
    if invalid := [s for s in statements if s.reason.startswith(_INVALID_QUERY_REASONS)]:
        message = f"{unit.subject} may be invalid: {format_unresolved_statements(invalid)}."
        yield Finding(unit.definition.name, message)
