"""Splits T-SQL into statements, between which semicolons are optional.

Nearly every statement begins with a reserved word. Each such word therefore starts a new statement,
unless the grammar allows the word at that position in the current statement.
"""

from collections.abc import Iterator

from orchestrator.inference.parsing.calls import EXPRESSION_KEYWORDS, WRITE_VERBS, is_query
from orchestrator.inference.parsing.nodes import NodeKind, Nodes, SyntaxNode, get_key, split_words

MODULES = split_words("PROC PROCEDURE FUNCTION TRIGGER VIEW")
PERMISSIONS = split_words("GRANT DENY REVOKE")
_STATEMENT_KEYWORDS = (WRITE_VERBS | PERMISSIONS) | split_words(
    """SELECT SET DECLARE IF ELSE WHILE BEGIN END EXEC EXECUTE CREATE ALTER DROP TRUNCATE PRINT
    RETURN RAISERROR GOTO BREAK CONTINUE COMMIT ROLLBACK SAVE OPEN CLOSE FETCH DEALLOCATE USE
    WAITFOR BULK DBCC BACKUP RESTORE CHECKPOINT KILL RECONFIGURE REVERT SHUTDOWN SETUSER READTEXT
    WRITETEXT UPDATETEXT"""
)
_OBJECT_COMPONENTS = split_words("COLUMN CONSTRAINT PERIOD MEMBER FILTER BLOCK")
_BLOCK_DELIMITERS = split_words("BEGIN END ELSE")
_BLOCK_WORDS = split_words("TRY CATCH")
#: The first two words of the statements that do not begin with a reserved word.
_UNRESERVED_STARTS = frozenset({
    ("COPY", "INTO"), ("RENAME", "OBJECT"), ("RENAME", "DATABASE"), ("SEND", "ON"),
    ("GET", "CONVERSATION"), ("MOVE", "CONVERSATION"),
})  # fmt: skip
_QUERY_VERBS = WRITE_VERBS | split_words("SELECT WITH (")
_EXPRESSION_VERBS = split_words("IF WHILE PRINT RETURN SET DECLARE")
_BEFORE_SUBQUERY = (EXPRESSION_KEYWORDS | _EXPRESSION_VERBS) - split_words(
    "DEFAULT ONLY UPDATE VALUES"
)


def split_statements(nodes: Nodes) -> Iterator[Nodes]:
    builder = _StatementBuilder()
    index = 0
    while index < len(nodes):
        node = nodes[index]
        is_label = node.kind is NodeKind.NAME and get_key(nodes, index + 1) == ":"
        if node.key == ";" or is_label or builder.ends_before_index(nodes, index):
            if builder.nodes:
                yield builder.nodes
            builder = _StatementBuilder()
        if not builder.nodes and is_module_start(nodes, index):
            yield nodes[index:]
            return
        if node.key != ";" and not is_label:
            builder.add_node(node)
        index += 2 if is_label else 1
    if builder.nodes:
        yield builder.nodes


def is_module_start(nodes: Nodes, index: int) -> bool:
    """Return whether a module definition starts at `nodes[index]`.

    A module definition extends to the end of the batch.
    """
    kind = get_key(nodes, index + (3 if get_key(nodes, index + 1) == "OR" else 1))
    return nodes[index].key in ("CREATE", "ALTER") and kind in MODULES


def _is_cte_start(nodes: Nodes, index: int) -> bool:
    if get_key(nodes, index + 1) == "XMLNAMESPACES":
        return True
    as_index = index + (3 if get_key(nodes, index + 2) == "(" else 2)
    return (
        get_key(nodes, as_index) == "AS"
        and as_index + 1 < len(nodes)
        and is_query(nodes[as_index + 1])
    )


def _starts_with_select(node: SyntaxNode) -> bool:
    """Return whether `node` is a group that starts with SELECT, inside any number of groups."""
    while node.key == "(" and node.children:
        if (node := node.children[0]).key == "SELECT":
            return True
    return False


class _StatementBuilder:
    def __init__(self) -> None:
        self.nodes: list[SyntaxNode] = []
        #: The first keyword, or the keyword that follows the CTEs or CREATE TABLE ... AS.
        self._verb = ""
        self._seen_keys: set[str] = set()
        self._case_depth = 0

    def add_node(self, node: SyntaxNode) -> None:
        if not self.nodes or self._is_main_query_start(node):
            self._verb, self._seen_keys = node.key, set()
        elif node.key == "WITH" and self._verb in ("DECLARE", "SET"):
            self._verb = "WITH" if self.nodes[-1].key == "FOR" else self._verb
        self._case_depth += node.key == "CASE"
        self._case_depth -= node.key == "END" and self._case_depth > 0
        is_subquery = is_query(node) and get_key(self.nodes, len(self.nodes) - 1) != "TOP"
        self._seen_keys.add("SELECT" if is_subquery else node.key)
        self.nodes.append(node)

    def _is_main_query_start(self, node: SyntaxNode) -> bool:
        """Return whether `node` starts the statement after the CTEs or CREATE TABLE ... AS."""
        if self._verb != "WITH":
            return self._is_before_table_query() and node.key in _QUERY_VERBS
        is_parenthesized = self.nodes[-1].key == "(" and _starts_with_select(node)
        return is_parenthesized or node.key == "SELECT" or node.key in WRITE_VERBS

    def ends_before_index(self, nodes: Nodes, index: int) -> bool:
        if not self.nodes:
            return False
        key, previous_key, next_key = (
            nodes[index].key,
            self.nodes[-1].key,
            get_key(nodes, index + 1),
        )
        if self._verb in _BLOCK_DELIMITERS and (
            key in ("(", "THROW") or previous_key in _BLOCK_WORDS
        ):
            # The options of BEGIN ATOMIC WITH are not a query.
            return previous_key != "WITH"
        if _starts_with_select(nodes[index]):
            return not self._is_continued_by_subquery(nodes[index])
        if self._verb in PERMISSIONS and (
            previous_key == "WITH" or not self._seen_keys & {"TO", "FROM"}
        ):
            return False
        if (key, next_key) in _UNRESERVED_STARTS:
            # In a query, the first word may be a column or an alias.
            return self._verb not in _QUERY_VERBS or not (
                key == "SEND" or (key == "COPY" and self._can_have_into(nodes, index))
            )
        if key == "THROW" or (key == "RECEIVE" and next_key in ("TOP", "*")):
            # In a query or in DDL, THROW may be a column or an alias.
            is_ddl_name = key == "THROW" and self._verb in ("CREATE", "ALTER", "DROP")
            is_operand = self.nodes[-1].kind is NodeKind.SYMBOL
            return not (is_ddl_name or is_operand or self._verb in _QUERY_VERBS)
        if key == "CREATE" and self._verb == "CREATE" and get_key(self.nodes, 1) == "SCHEMA":
            # An unqualified table or view is an element of the new schema.
            is_unqualified = any(len(node.parts) == 1 for node in nodes[index + 2 : index + 3])
            return not (is_unqualified and next_key in ("TABLE", "VIEW"))
        if key == "WITH":
            return _is_cte_start(nodes, index) and previous_key not in ("FOR", "AS")
        if key in ("ENABLE", "DISABLE"):
            return next_key == "TRIGGER" and not self._has_only_keywords_and_name("ALTER", "TABLE")
        if key == "ADD":
            return next_key in (
                "SIGNATURE",
                "SENSITIVITY",
            ) and not self._has_only_keywords_and_name("ALTER", "TABLE")
        return key in _STATEMENT_KEYWORDS and not self._is_continued_by(
            key, previous_key, next_key, get_key(nodes, index + 2)
        )

    def _can_have_into(self, nodes: Nodes, index: int) -> bool:
        """Return whether the INTO after `nodes[index]` belongs to SELECT or OUTPUT, not to COPY."""
        source_index = index + (5 if get_key(nodes, index + 3) == "(" else 4)
        return source_index >= len(nodes) or nodes[source_index].kind is not NodeKind.STRING

    def _is_before_table_query(self) -> bool:
        """Return whether the statement so far is CREATE TABLE ... AS."""
        return self._verb == "CREATE" and "TABLE" in self._seen_keys and self.nodes[-1].key == "AS"

    def _needs_rows(self) -> bool:
        return self._verb == "INSERT" and not self._seen_keys & {"SELECT", "VALUES"}

    def _is_continued_by_subquery(self, group: SyntaxNode) -> bool:
        """Return whether `group` is an operand, and not a statement in parentheses."""
        previous_node = self.nodes[-1]
        if self._verb not in _QUERY_VERBS | _EXPRESSION_VERBS or "STATISTICS" in self._seen_keys:
            return self._is_before_table_query()
        if self._verb == "SET" and not get_key(self.nodes, 1).startswith("@"):
            return False
        return (
            previous_node.kind is NodeKind.SYMBOL
            or previous_node.key in _BEFORE_SUBQUERY
            or get_key(self.nodes, len(self.nodes) - 2) == "TOP"
            or self._needs_rows()
            # The arguments of a function, or the main query after the CTEs.
            or (previous_node.kind is NodeKind.NAME and not is_query(group))
            or self._verb == "WITH"
        )

    def _has_only_keywords_and_name(self, *keys: str) -> bool:
        """Return whether the statement so far consists of `keys` and one name."""
        return len(self.nodes) == len(keys) + 1 and keys == tuple(n.key for n in self.nodes[:-1])

    def _is_continued_by(
        self, key: str, previous_key: str, next_key: str, second_next_key: str
    ) -> bool:
        verb = self._verb
        is_ddl = verb in ("ALTER", "CREATE")
        if verb == "WITH" and (key == "SELECT" or key in WRITE_VERBS):
            return True
        match key:
            case "SELECT":
                is_after_all = (
                    previous_key == "ALL" and get_key(self.nodes, len(self.nodes) - 2) == "UNION"
                )
                return (
                    self._needs_rows()
                    or is_after_all
                    or previous_key in ("UNION", "EXCEPT", "INTERSECT", "FOR", "AS")
                )
            case "INSERT" | "UPDATE" | "DELETE":
                is_referential_action = (
                    is_ddl and previous_key == "ON" and next_key in ("CASCADE", "NO", "SET")
                )
                is_update_function = key == "UPDATE" and next_key == "("
                is_predicate = "PREDICATE" in self._seen_keys and previous_key in (
                    "AFTER",
                    "BEFORE",
                )
                return (
                    is_referential_action
                    or is_update_function
                    or is_predicate
                    or previous_key in ("THEN", "FOR", "BULK")
                )
            case "MERGE":
                return next_key == "JOIN" or (verb == "ALTER" and next_key == "RANGE")
            case "SET":
                is_first = "SET" not in self._seen_keys
                if verb == "UPDATE":
                    return is_first and "STATISTICS" not in self._seen_keys
                is_option = next_key == "(" or (is_first and get_key(self.nodes, 1) == "DATABASE")
                is_action = get_key(self.nodes, len(self.nodes) - 2) in ("ON", "THEN")
                return (is_action and previous_key in ("UPDATE", "DELETE")) or (
                    verb == "ALTER" and is_option
                )
            case "ELSE" | "END":
                return self._case_depth > 0
            case "IF":
                return verb in ("DROP", "ALTER") and next_key == "EXISTS" and second_next_key != "("
            case "FETCH":
                return previous_key in ("ROW", "ROWS") and "OFFSET" in self._seen_keys
            case "ALTER" | "DROP":
                is_component = next_key in _OBJECT_COMPONENTS or self._has_only_keywords_and_name(
                    "ALTER", "TABLE"
                )
                return verb == "ALTER" and is_component
            case "ROLLBACK":
                return previous_key == "WITH"
        return False
