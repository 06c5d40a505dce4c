"""The PostgreSQL parser's state, and the interface through which its modules call each other."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import islice

from orchestrator.databases.postgresql.copy_command import parse_copy_command
from orchestrator.databases.postgresql.psql_lexer import PsqlTokenKind, tokenize_psql
from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.databases.script import CopyFile, Token
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    evaluate_string_constant,
    split_nodes,
)
from orchestrator.inference.parsing.parser import DYNAMIC_SQL, SqlParser
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag


class PostgresParserBase(SqlParser):
    syntax = SYNTAX
    sqlglot_dialect = "postgres"
    folds_case = True

    def __init__(self, source: str, first_line: int = 1) -> None:
        super().__init__(source, first_line)
        self.prepared_statements: set[NameParts] = set()
        #: The file of each `\copy`, by the offset of its COPY keyword.
        self.copy_files: dict[int, CopyFile] = {}
        self._session_path: NameParts = ()
        self._has_local_path = False

    @abstractmethod
    def parse_statement(self, nodes: Nodes) -> None: ...

    @abstractmethod
    def parse_plpgsql(self) -> None: ...

    def iterate_tokens(self) -> Iterator[Token]:
        """Yield the tokens, replacing each `..` with a comma so that it cannot join two names."""
        range_end = -1
        for token in self._iterate_server_tokens():
            if token.text == "." and self.source.startswith("..", token.start):
                range_end = token.end
                yield token._replace(text=",")
            elif token.start != range_end:
                yield token

    def _iterate_server_tokens(self) -> Iterator[Token]:
        """Yield the tokens, with the COPY statement of each `\\copy`, and without COPY's rows."""
        if "\\" not in self.source:
            yield from super().iterate_tokens()
            return
        for token in tokenize_psql(self.source):
            if token.kind == PsqlTokenKind.COPY_COMMAND:
                command = parse_copy_command(token.text)
                start = token.start + 1
                if command.file:
                    self.copy_files[start] = command.file
                for sql_token in SYNTAX.iterate_tokens(command.sql):
                    yield sql_token._replace(
                        start=min(start + sql_token.start, token.end - len(sql_token.text))
                    )
                yield Token("symbol", ";", token.end)
            elif token.kind in (PsqlTokenKind.COMMAND, PsqlTokenKind.INVALID_COPY_COMMAND):
                # The backslash and the name make an unresolved statement.
                for name_token in islice(SYNTAX.iterate_tokens(token.text), 2):
                    yield name_token._replace(start=token.start + name_token.start)
                yield Token("symbol", ";", token.end)
            elif token.kind not in (PsqlTokenKind.ROWS, PsqlTokenKind.MISSING_ROWS):
                yield token

    def is_cte_visible(self, position: int, current_position: int, *, is_recursive: bool) -> bool:
        return is_recursive or position < current_position

    def parse_code(self, code: SyntaxNode, language: str) -> None:
        """Parse `code`, the body of a routine or DO statement that is written in `language`."""
        if language not in ("sql", "plpgsql"):
            raise UnsupportedSqlError(f"is written in {language}")
        if code.kind is not NodeKind.STRING:
            raise UnsupportedSqlError("cannot be parsed: it has no body")
        nested_parser = self.create_nested_parser(code.value, code)
        nested_parser.has_branched = self.has_branched
        (nested_parser.parse_script if language == "sql" else nested_parser.parse_plpgsql)()
        self.steps += (
            step._replace(flag=step.flag or StepFlag.TENTATIVE)
            if step.action is SqlAction.DEFINE
            else step
            for step in nested_parser.steps
        )

    def parse_dynamic_sql(self, expression: Nodes) -> None:
        text = evaluate_string_constant(expression, "||")
        if text is None:
            raise UnsupportedSqlError(DYNAMIC_SQL)
        self.parse_code(SyntaxNode(NodeKind.STRING, start=expression[0].start, value=text), "sql")

    def set_search_path(self, schemas: Nodes, *, is_local: bool) -> None:
        path = parse_search_path(schemas)
        if self.has_branched:
            self.add_unresolved_step("may or may not change the search path")
        self._has_local_path = is_local
        if not is_local:
            self._session_path = path
        self.add_step(SqlAction.SEARCH_PATH, path)

    def drop_temporary_tables(self, *, is_rollback: bool) -> None:
        """Record a DROP of each temporary table and view that this text has created.

        If `is_rollback`, those created before the current transaction are kept.
        """
        for step in self.steps[::-1]:
            if is_rollback and step.action is SqlAction.END_TRANSACTION:
                break
            if step.flag is StepFlag.TEMPORARY:
                self.add_step(SqlAction.DROP, ("pg_temp", step.name[-1]), kind=step.kind)

    def end_transaction(self) -> None:
        self.add_step(SqlAction.END_TRANSACTION)
        if self._has_local_path:
            self._has_local_path = False
            self.add_step(SqlAction.SEARCH_PATH, self._session_path)


def parse_search_path(schemas: Nodes) -> NameParts:
    items = split_nodes(schemas, ",")
    if any(len(item) > 1 or item[0].kind not in (NodeKind.NAME, NodeKind.STRING) for item in items):
        raise UnsupportedSqlError("sets a search path that is not a constant")
    return tuple(node.value or "".join(node.parts) for (node,) in items if node.key != "DEFAULT")
