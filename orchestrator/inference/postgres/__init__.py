"""Parses PostgreSQL scripts and routines."""

from orchestrator.inference.parsing.nodes import Nodes, SyntaxNode
from orchestrator.inference.postgres import clauses, functions, plpgsql, statements
from orchestrator.inference.postgres.state import PostgresParserBase
from orchestrator.inference.summary import NameParts, Summary


class PostgresParser(PostgresParserBase):
    """Connects the SQL and PL/pgSQL modules, which are mutually recursive."""

    def parse_script(self) -> None:
        for statement in statements.split_script(self.build_syntax_tree()):
            with self.enter_statement(statement):
                self.parse_statement(statement)

    def parse_statement(self, nodes: Nodes) -> None:
        statements.parse_statement(self, nodes)

    def parse_plpgsql(self) -> None:
        plpgsql.parse_block(self)

    def normalize_clauses(self, nodes: Nodes) -> list[SyntaxNode]:
        return clauses.normalize_clauses(self, nodes)

    def record_function_call(self, name: NameParts, arguments: Nodes, *, is_table: bool) -> None:
        functions.record_function_call(self, name, arguments)

    def may_return_set(self, name: NameParts) -> bool:
        return functions.may_return_set(name)


def summarize_sql(text: str) -> Summary:
    return PostgresParser(text).build_summary()
