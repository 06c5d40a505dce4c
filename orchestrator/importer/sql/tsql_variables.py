"""Finds the variables that a simple T-SQL statement declares, reads and assigns."""

from collections.abc import Iterator

from orchestrator.importer.sql.expressions import (
    get_literal_value,
    iterate_nodes,
    list_keys,
    may_be_assertion,
)
from orchestrator.importer.sql.statements import (
    GENERATED_KEY,
    STATEMENT_STATUS,
    Variable,
    VariableAccess,
)
from orchestrator.inference.parsing.nodes import (
    Nodes,
    SyntaxNode,
    find_key,
    get_key,
    split_nodes,
    split_words,
)

CALL_VERBS = ("EXEC", "EXECUTE")
OUTPUT_WORDS = ("OUT", "OUTPUT")
_IMPLICIT_VARIABLES = {
    **dict.fromkeys(("@@ROWCOUNT", "ROWCOUNT_BIG", "@@ERROR"), STATEMENT_STATUS),
    **dict.fromkeys(("@@IDENTITY", "SCOPE_IDENTITY"), GENERATED_KEY),
}
#: After these, `@variable =` is a comparison.
_CONDITION_WORDS = split_words("IF WHILE WHERE AND OR NOT ON WHEN HAVING")
_COMPOUND_OPERATORS = split_words("+ - * / % & | ^")
_SELECT_CLAUSES = split_words("FROM WHERE GROUP HAVING ORDER UNION EXCEPT INTERSECT OPTION")
_MAX_MESSAGE_SEVERITY = 10
_SCALAR_TYPES = split_words(
    """BIT TINYINT SMALLINT INT INTEGER BIGINT DECIMAL NUMERIC MONEY FLOAT REAL DATE TIME DATETIME
    DATETIME2 SMALLDATETIME DATETIMEOFFSET CHAR NCHAR VARCHAR NVARCHAR SYSNAME BINARY VARBINARY
    UNIQUEIDENTIFIER SQL_VARIANT"""
)


class VariableScope:
    """The variables of one batch or procedure."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._variables: dict[str, Variable] = {}
        #: The variables that a statement can change without an assignment, such as tables.
        self._mutable_variables: set[Variable] = set()

    def find_variable(self, node: SyntaxNode) -> Variable | None:
        """Return the variable that `node` names, or whose method or column it names."""
        name = node.parts[0] if node.parts else ""
        if not name.startswith("@") or name.startswith("@@"):
            return None
        return self._variables.setdefault(name.lower(), Variable(name))

    def declare_variable(self, item: Nodes, file: str) -> tuple[Variable, Nodes] | None:
        """Record the declaration `@name [AS] type [= value]`, and return the variable and value."""
        if (variable := self.find_variable(item[0])) is None:
            return None
        value_index = find_key(item, ("=",))
        type_nodes = item[2 if get_key(item, 1) == "AS" else 1 : value_index]
        if not type_nodes:
            return None
        variable.type_sql = self._text[type_nodes[0].start : type_nodes[-1].end]
        variable.file = file
        # Any other type may be a table, a cursor or a type with methods.
        if type_nodes[0].key not in _SCALAR_TYPES:
            self._mutable_variables.add(variable)
        return variable, item[value_index + 1 :]

    def get_access(self, nodes: Nodes) -> VariableAccess:
        """Return the access of the simple statement or condition `nodes`."""
        targets = set(map(id, _list_overwritten_nodes(nodes)))
        ignored = targets | set(map(id, _list_argument_names(nodes)))
        reads = {
            variable
            for node in iterate_nodes(nodes)
            if id(node) not in ignored
            and (variable := self.find_variable(node) or _IMPLICIT_VARIABLES.get(node.key))
        }
        assigned_nodes = [*_list_overwritten_nodes(nodes), *_list_assigned_nodes(nodes)]
        writes = set(filter(None, map(self.find_variable, assigned_nodes)))
        writes |= reads & self._mutable_variables
        is_computation = (
            self.is_pure(nodes) and nodes[0].key != "IF" and "FROM" not in list_keys(nodes)
        )
        return VariableAccess(frozenset(reads), frozenset(writes), is_computation)

    def list_overwritten(self, nodes: Nodes) -> frozenset[Variable]:
        return frozenset(filter(None, map(self.find_variable, _list_overwritten_nodes(nodes))))

    def is_pure(self, nodes: Nodes) -> bool:
        """Return whether the simple statement or condition `nodes` affects only variables."""
        verb = nodes[0].key
        if "NEXT" in list_keys(nodes) or may_be_assertion(nodes):
            return False
        if verb == "RAISERROR":
            return not self.is_raise(nodes) and "LOG" not in list_keys(nodes)
        if verb == "SET" and get_key(nodes, 1) == "NOCOUNT":
            return len(nodes) == 3
        if verb in ("SET", "SELECT", "DECLARE"):
            is_assignment = verb != "SELECT" or get_key(nodes, 2) == "="
            return get_key(nodes, 1).startswith("@") and is_assignment
        return verb in ("PRINT", "IF") or (verb == "BEGIN" and len(nodes) == 1)

    def is_raise(self, nodes: Nodes) -> bool:
        """Return whether the simple statement `nodes` may be a THROW or a RAISERROR of an error."""
        if nodes[0].key != "RAISERROR":
            return nodes[0].key == "THROW"
        severity = self._find_severity(nodes)
        return severity is None or severity > _MAX_MESSAGE_SEVERITY

    def always_raises(self, nodes: Nodes) -> bool:
        """Return whether `nodes` are a THROW, or a RAISERROR with a literal error severity."""
        return self.is_raise(nodes) and (
            nodes[0].key == "THROW" or bool(self._find_severity(nodes))
        )

    def list_selected_values(self, nodes: Nodes) -> list[tuple[Variable, Nodes]]:
        """Return the assignments of `nodes`, if they are `SELECT @a = 1, ...` with no clause."""
        if nodes[0].key != "SELECT" or find_key(nodes, _SELECT_CLAUSES) < len(nodes):
            return []
        items = split_nodes(nodes[1:], ",")
        assignments: list[tuple[Variable, Nodes]] = [
            (variable, item[2:])
            for item in items
            if item[2:] and item[1].key == "=" and (variable := self.find_variable(item[0]))
        ]
        return assignments if len(assignments) == len(items) else []

    def _find_severity(self, nodes: Nodes) -> int | None:
        arguments = split_nodes(nodes[1].children, ",") if nodes[1:] else []
        severity = get_literal_value(arguments[1], self._text) if arguments[1:] else None
        return int(severity) if severity and severity.isdecimal() else None


def _list_overwritten_nodes(nodes: Nodes) -> Nodes:
    is_assignment = nodes[0].key in ("SET", *CALL_VERBS) and get_key(nodes, 2) == "="
    return nodes[1:2] if is_assignment else ()


def _list_argument_names(nodes: Nodes) -> Iterator[SyntaxNode]:
    if nodes[0].key in CALL_VERBS:
        yield from (node for index, node in enumerate(nodes) if get_key(nodes, index + 1) == "=")


def _list_assigned_nodes(nodes: Nodes) -> Iterator[SyntaxNode]:
    """Yield the variables that the statement `nodes` may assign."""
    verb = nodes[0].key
    for index, node in enumerate(nodes):
        next_key = get_key(nodes, index + 1)
        if verb in CALL_VERBS:
            is_assigned = next_key in OUTPUT_WORDS
        elif verb == "DECLARE":
            is_assigned = get_key(nodes, index - 1) in ("DECLARE", ",")
        else:
            operator = get_key(nodes, index + 2) if next_key in _COMPOUND_OPERATORS else next_key
            is_assigned = verb in ("FETCH", "GET") or len(node.parts) > 1
            is_assigned |= operator == "=" and get_key(nodes, index - 1) not in _CONDITION_WORDS
        if is_assigned:
            yield node
