"""Parses SQLite scripts, views and triggers."""

from orchestrator.databases.catalog import ObjectKind
from orchestrator.databases.sqlite.syntax import SYNTAX
from orchestrator.inference.parsing import tables
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    build_keyword,
    get_key,
    iterate_levels,
    split_nodes,
    split_words,
)
from orchestrator.inference.parsing.parser import UNKNOWN_STATEMENT, SqlParser
from orchestrator.inference.parsing.queries import parse_expression, parse_query
from orchestrator.inference.summary import FlowEvent, NameParts, SqlAction, StepFlag, Summary

_QUERIES = split_words("SELECT WITH VALUES INSERT REPLACE UPDATE DELETE")
_IGNORED_STATEMENTS = split_words("BEGIN COMMIT END SAVEPOINT RELEASE PRAGMA ATTACH DETACH EXPLAIN")
_CONFLICT_RULES = split_words("REPLACE IGNORE ABORT FAIL ROLLBACK")
_ALTER_FLAGS = {"RENAME": StepFlag.CHANGES_VALUES, "DROP": StepFlag.DISCARDS_VALUES}
_TABLE_FUNCTIONS = ("json", "pragma_", "generate_series")


class SqliteParser(SqlParser):
    syntax = SYNTAX
    sqlglot_dialect = "sqlite"

    def parse_script(self) -> None:
        statement: list[SyntaxNode] = []
        tree = self.build_syntax_tree()
        _expand_table_operands(tree)
        for node in (*tree, build_keyword(";")):
            if node.key != ";" or (node.end and _is_unterminated_trigger(statement)):
                statement.append(node)
            elif statement:
                with self.enter_statement(statement):
                    self._parse_statement(statement)
                statement = []

    def normalize_clauses(self, nodes: Nodes) -> list[SyntaxNode]:
        normalized: list[SyntaxNode] = []
        cursor = NodeCursor(nodes)
        while cursor.position < len(nodes):
            if cursor.accept("INDEXED BY"):
                cursor.read_name()
            elif cursor.accept("REPLACE INTO"):
                normalized += build_keyword("INSERT"), build_keyword("INTO")
            elif not cursor.accept("NOT INDEXED"):
                normalized.append(node := cursor.read_node())
                if node.key in ("INSERT", "UPDATE") and cursor.accept("OR"):
                    cursor.accept(*_CONFLICT_RULES)
        return normalized

    def record_function_call(self, name: NameParts, arguments: Nodes, *, is_table: bool) -> None:
        """Record a call of a virtual table as a read. SQLite has no functions written in SQL."""
        if is_table and not name[-1].lower().startswith(_TABLE_FUNCTIONS):
            self.add_step(SqlAction.READ, name)

    def is_cte_visible(self, position: int, current_position: int, *, is_recursive: bool) -> bool:
        return True

    def _parse_statement(self, nodes: Nodes) -> None:
        cursor = NodeCursor(nodes)
        if cursor.key in _QUERIES:
            if cursor.seek("REPLACE INTO") and get_key(nodes, cursor.position - 3) != "OR":
                index = cursor.position - 2
                nodes = [
                    *nodes[:index],
                    build_keyword("INSERT"),
                    build_keyword("OR"),
                    *nodes[index:],
                ]
            parse_query(self, nodes)
        elif cursor.accept("CREATE"):
            self._parse_create(cursor)
        elif drop_phrase := cursor.accept("DROP TABLE", "DROP VIEW", "DROP INDEX", "DROP TRIGGER"):
            tables.parse_drop(self, cursor, ObjectKind(drop_phrase.split()[1].lower()))
        elif cursor.accept("ALTER TABLE"):
            name = cursor.read_name()
            if cursor.accept("RENAME TO"):
                self.add_step(SqlAction.RENAME, name, target=("", cursor.read_name()[-1]))
            else:
                self.add_step(SqlAction.ALTER, name, flag=_ALTER_FLAGS.get(cursor.key))
                tables.record_foreign_keys(self, name, cursor.remaining)
        elif cursor.accept("ANALYZE", "REINDEX", "VACUUM"):
            # Without a table name, the statement changes no data and implies no dependency.
            if len(nodes) == 2 and nodes[0].key != "VACUUM" and cursor.key != "MAIN":
                self.add_step(SqlAction.INDEX, cursor.read_name())
        elif cursor.key == "ROLLBACK":
            self.add_flow_step(FlowEvent.ROLLBACK)
        elif cursor.key not in _IGNORED_STATEMENTS:
            raise UnsupportedSqlError(UNKNOWN_STATEMENT)

    def _parse_create(self, cursor: NodeCursor) -> None:
        flag = StepFlag.TEMPORARY if cursor.accept("TEMP", "TEMPORARY") else None
        if cursor.accept("TABLE", "VIRTUAL TABLE"):
            tables.parse_create_table(self, cursor, flag)
        elif cursor.accept("VIEW"):
            tables.parse_create_view(self, cursor, ObjectKind.VIEW, flag)
        elif cursor.accept("INDEX", "UNIQUE INDEX"):
            tables.parse_create_index(self, cursor)
        elif cursor.accept("TRIGGER"):
            self._parse_create_trigger(cursor)
        else:
            raise UnsupportedSqlError(UNKNOWN_STATEMENT)

    def _parse_create_trigger(self, cursor: NodeCursor) -> None:
        cursor.accept("IF NOT EXISTS")
        name = cursor.read_name()
        flag = StepFlag.INSTEAD if cursor.accept("INSTEAD OF") else None
        table = cursor.skip_past("ON").read_name()
        header_length = cursor.position
        with self.collect_body() as body:
            cursor.skip_past("BEGIN")
            parse_expression(self, cursor.nodes[header_length : cursor.position - 1])
            for statement in split_nodes(cursor.remaining, ";"):
                with self.enter_statement(statement):
                    self._parse_statement(statement)
        self.add_step(
            SqlAction.DEFINE,
            name[-1:],
            kind=ObjectKind.TRIGGER,
            flag=flag,
            target=table,
            details=tables.list_trigger_events(cursor.nodes[:header_length]),
            body=tuple(body),
        )


def _expand_table_operands(nodes: list[SyntaxNode]) -> None:
    """Rewrite each `x IN t` in `nodes` as `x IN (SELECT * FROM t)`, in place."""
    for level in (
        nodes,
        *(node.children for outer_level in iterate_levels(nodes) for node in outer_level),
    ):
        for index, node in enumerate(level):
            if node.kind is NodeKind.NAME and get_key(level, index - 1) == "IN":
                end = index + (2 if get_key(level, index + 1) == "(" else 1)
                query = [*map(build_keyword, ("SELECT", "*", "FROM")), *level[index:end]]
                level[index:end] = [
                    SyntaxNode(NodeKind.GROUP, "(", node.start, node.end, children=query)
                ]


def _is_unterminated_trigger(nodes: Nodes) -> bool:
    is_trigger = get_key(nodes, 0) == "CREATE" and "TRIGGER" in (
        get_key(nodes, 1),
        get_key(nodes, 2),
    )
    return is_trigger and [node.key for node in nodes[-2:]] != [";", "END"]


def summarize_sql(text: str) -> Summary:
    return SqliteParser(text).build_summary()
