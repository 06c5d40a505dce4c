"""The base parser for one SQL text, which each dialect extends with its statements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

from orchestrator.databases.script import SqlTokenizer, Token
from orchestrator.inference.parsing.line_index import LineIndex
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    build_tree,
    iterate_levels,
)
from orchestrator.inference.summary import (
    FlowEvent,
    NameParts,
    SqlAction,
    Summary,
    SummaryStep,
    build_flow_step,
)

DYNAMIC_SQL = "runs dynamic SQL"
UNKNOWN_STATEMENT = "is of an unsupported kind"

_MAX_EXCERPT_LENGTH = 200


class SqlParser(ABC):
    syntax: ClassVar[SqlTokenizer]
    sqlglot_dialect: ClassVar[str]
    #: Unquoted names are folded to lower case, and names are then case-sensitive.
    folds_case: ClassVar[bool] = False
    #: The target of a write may be a CTE, or an alias that its FROM clause defines.
    writes_through_aliases: ClassVar[bool] = False

    def __init__(self, source: str, first_line: int = 1) -> None:
        self.source = source
        self.steps: list[SummaryStep] = []
        #: Later statements are conditional, so a change of database or search path is unresolved.
        self.has_branched = False
        self._first_line = first_line
        self._lines = LineIndex(source)
        self._line = first_line
        self._excerpt = ""

    @abstractmethod
    def parse_script(self) -> None: ...

    def has_returning_clause(self, nodes: Nodes) -> bool:
        """Return whether `nodes`, one nesting level of a write, return the affected rows."""
        return any(node.key == "RETURNING" for node in nodes)

    @abstractmethod
    def normalize_clauses(self, nodes: Nodes) -> list[SyntaxNode]:
        """Return `nodes` without the clauses that sqlglot does not support.

        `nodes` is one nesting level of a query. The table access of the removed clauses is
        recorded.
        """

    @abstractmethod
    def record_function_call(
        self, name: NameParts, arguments: Nodes, *, is_table: bool
    ) -> None: ...

    @abstractmethod
    def is_cte_visible(self, position: int, current_position: int, *, is_recursive: bool) -> bool:
        """Return whether the CTE at `position` is visible to the CTE at `current_position`."""

    def scan_special_constructs(self, nodes: Nodes) -> None:  # noqa: B027
        """Record the access of the constructs in `nodes` that are neither calls nor tables."""

    def may_return_set(self, name: NameParts) -> bool:
        """Return whether the function `name` may return no row when an expression calls it."""
        return False

    def is_session_local(self, name: NameParts) -> bool:
        """Return whether the syntax of `name` marks a table as private to its session."""
        return False

    def build_summary(self) -> Summary:
        self.parse_script()
        return tuple(self.steps)

    def iterate_tokens(self) -> Iterator[Token]:
        return self.syntax.iterate_tokens(self.source)

    def build_syntax_tree(self) -> list[SyntaxNode]:
        return build_tree(self.iterate_tokens(), folds_case=self.folds_case)

    def get_line_number(self, node: SyntaxNode) -> int:
        return self._first_line + self._lines.count_lines_before(node.start)

    def get_text(self, nodes: Nodes) -> str:
        return self.source[nodes[0].start : nodes[-1].end]

    def create_nested_parser(self, text: str, string_node: SyntaxNode) -> Self:
        """Return a parser for `text`, which is the SQL in the literal `string_node`."""
        return type(self)(text, self.get_line_number(string_node))

    def parse_name(self, text: str) -> NameParts:
        """Return the object name in the string value `text`."""
        nodes = type(self)(text).build_syntax_tree()
        if len(nodes) != 1 or nodes[0].kind is not NodeKind.NAME:
            raise UnsupportedSqlError(f"cannot be parsed: '{text}' is not a name")
        return nodes[0].parts

    def add_step(self, action: SqlAction, name: NameParts = (), **fields: Any) -> None:
        if not (name and self.is_session_local(name)):
            step = SummaryStep(action, name, self._line, self._excerpt, **fields)
            self.steps.append(step._replace(is_conditional=self.has_branched))

    def add_flow_step(self, event: FlowEvent) -> None:
        self.steps.append(build_flow_step(event))

    @contextmanager
    def enter_branch(self) -> Iterator[None]:
        """Mark the steps that the `with` block adds as conditional."""
        had_branched, self.has_branched = self.has_branched, True
        try:
            yield
        finally:
            self.has_branched = had_branched

    def add_unresolved_step(self, reason: str) -> None:
        self.add_step(SqlAction.UNRESOLVED, details=(reason,))

    @contextmanager
    def enter_statement(self, nodes: Nodes) -> Iterator[None]:
        """Attribute steps to the statement `nodes`, and record a parse error as unresolved.

        Parsing continues with the next statement.
        """
        saved_state = self._line, self._excerpt
        start, end = nodes[0].start, nodes[-1].end
        excerpt = " ".join(self.source[start : min(end, start + 1000)].split())
        if len(excerpt) > _MAX_EXCERPT_LENGTH:
            excerpt = excerpt[: _MAX_EXCERPT_LENGTH - 3] + "..."
        self._line, self._excerpt = self.get_line_number(nodes[0]), excerpt
        try:
            if any(
                node.kind is NodeKind.MALFORMED for level in iterate_levels(nodes) for node in level
            ):
                self.add_unresolved_step(
                    "cannot be parsed: a bracket, quote, comment or number is malformed"
                )
            yield
        except UnsupportedSqlError as error:
            self.add_unresolved_step(str(error))
        except RecursionError:
            self.add_unresolved_step("is nested too deeply to be parsed")
        finally:
            self._line, self._excerpt = saved_state

    @contextmanager
    def collect_body(self) -> Iterator[list[SummaryStep]]:
        """Collect the steps that the `with` block adds in a separate list, and yield that list.

        This is for the body of a view, routine or trigger, which does not run when it is defined.
        """
        saved_state = self.steps, self.has_branched
        self.steps, self.has_branched = [], False
        try:
            yield self.steps
        except UnsupportedSqlError as error:
            self.add_unresolved_step(str(error))
        finally:
            self.steps, self.has_branched = saved_state
