"""Converts the statements of a PL/pgSQL routine to serial statements."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.importer.sql.expressions import (
    is_deterministic,
    iterate_nodes,
    list_keys,
    may_be_assertion,
    may_have_side_effect,
)
from orchestrator.importer.sql.plain_scripts import IMPLICIT_VARIABLES
from orchestrator.importer.sql.plpgsql_blocks import BlockParts, list_clauses, split_block
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.statements import (
    STATEMENT_STATUS,
    Argument,
    Constant,
    Exit,
    RoutineCall,
    SerialStatement,
    TryBlock,
    UnsplittableError,
    Variable,
    VariableAccess,
)
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    build_tree,
    find_key,
    get_key,
    split_nodes,
    split_words,
)
from orchestrator.inference.postgres.plpgsql import MESSAGE_LEVELS

_IMPLICIT_VARIABLES = IMPLICIT_VARIABLES | dict.fromkeys(("FOUND", "ROW_COUNT"), STATEMENT_STATUS)
_STATUS_VERBS = split_words("SELECT PERFORM INSERT UPDATE DELETE MERGE WITH")
#: The statements that mean the same in SQL as in PL/pgSQL, unless they have a variable.
_SQL_VERBS = split_words(
    "INSERT UPDATE DELETE MERGE WITH TRUNCATE CREATE ALTER DROP CALL REFRESH ANALYZE SET RESET"
)
_CONDITION_VERBS = split_words("IF ELSIF ELSEIF")


class PlpgsqlStatementReader:
    def __init__(self, source: SourceText) -> None:
        self._source = source
        self._variables: dict[str, Variable] = {}

    def declare_variable(self, name: str, type_sql: str) -> Variable:
        if name in self._variables:
            raise UnsplittableError(f"it declares {name} twice")
        return self._variables.setdefault(name, Variable(name, type_sql))

    def read_routine(self, routine_name: str) -> list[SerialStatement]:
        text = self._source.text
        nodes = build_tree(SYNTAX.iterate_tokens(text), folds_case=True)
        self._source.check_well_formed(nodes)
        if any(
            text[node.start] == "$" for node in iterate_nodes(nodes) if node.kind is NodeKind.VALUE
        ):
            raise UnsplittableError("it refers to a parameter by its position")
        qualified_names = {(routine_name, name) for name in self._variables}
        if any(node.parts[:2] in qualified_names for node in iterate_nodes(nodes)):
            raise UnsplittableError("it qualifies a parameter with the routine's name")
        clauses = list_clauses(nodes)
        if (parts := split_block(clauses)) is None:
            raise self._source.build_error(0, "The BEGIN and END of this body do not match.")
        statements = list(chain.from_iterable(map(self._read_declaration, parts.declarations)))
        if parts.handlers:
            start = next(index for index, clause in enumerate(clauses) if clause[0].key == "BEGIN")
            return [*statements, self._read_statement(clauses[start:])]
        return [*statements, *map(self._read_statement, parts.body)]

    def _get_text(self, first: SyntaxNode, last: SyntaxNode) -> str:
        return self._source.text[first.start : last.end]

    def _find_variable(self, node: SyntaxNode) -> Variable | None:
        return self._variables.get(node.parts[0]) if node.parts else None

    def _read_declaration(self, nodes: Nodes) -> Iterator[SerialStatement]:
        """Yield an assignment for any initial value. Each step declares its own variables."""
        value_index = find_key(nodes, (":", "=", "DEFAULT"))
        type_nodes = nodes[2 if get_key(nodes, 1) == "CONSTANT" else 1 : value_index]
        if not (nodes[0].key and type_nodes) or list_keys(type_nodes) & {"ALIAS", "CURSOR", "NULL"}:
            name = self._get_text(nodes[0], nodes[0])
            raise UnsplittableError(f"the declaration of {name} cannot be repeated")
        if any(map(self._find_variable, type_nodes[:1])) and "%" in list_keys(type_nodes):
            raise UnsplittableError("a variable takes its type from another")
        value = nodes[value_index + 1 + (get_key(nodes, value_index) == ":") :]
        access = self._get_access(value) if value else None
        variable = self.declare_variable(
            nodes[0].parts[0], self._get_text(type_nodes[0], type_nodes[-1])
        )
        if access:
            text = f"{variable.name} := {self._get_text(value[0], value[-1])}"
            statement = self._create_statement(text, nodes[0])
            statement.is_pure = not (may_have_side_effect(value) or may_be_assertion(value))
            statement.overwrites = frozenset({variable})
            is_computation = statement.is_pure and "SELECT" not in list_keys(value)
            statement.accesses = [
                VariableAccess(access.reads, statement.overwrites, is_computation)
            ]
            statement.constant = self._find_constant(value)
            yield statement

    def _create_statement(self, text: str, first: SyntaxNode) -> SerialStatement:
        return SerialStatement(
            text, self._source.locate_offset(first.start)[0], self, is_procedural=True
        )

    def _read_statement(self, clauses: Sequence[Nodes]) -> SerialStatement:
        head, verb = clauses[0], clauses[0][0].key
        statement = self._create_statement(self._get_text(head[0], clauses[-1][-1]), head[0])
        statement.accesses = list(map(self._get_access, clauses))
        statement.is_pure = all(map(self._is_pure, clauses))
        statement.has_nested_work = sum(not self._is_pure(clause) for clause in clauses) > 2
        statement.may_return = any(clause[0].key == "RETURN" for clause in clauses)
        verbs = [clause[0].key for clause in clauses]
        # A handler that raises its error again makes its statement fail as any other does.
        unhandled_clauses = clauses[: verbs.index("EXCEPTION") if "EXCEPTION" in verbs else None]
        statement.is_guard = any(map(_is_raise, unhandled_clauses))
        if clauses[1:]:
            if verb == "BEGIN" and (parts := split_block(list(clauses))):
                statement.try_block = self._read_try_block(parts)
            return statement
        if verb in ("RETURN", "RAISE") and not statement.is_pure:
            statement.exit = Exit.SUCCESS if verb == "RETURN" else Exit.FAILURE
        elif verb == "ROLLBACK":
            raise UnsplittableError("it has a ROLLBACK")
        elif verb in _STATUS_VERBS:
            statement.overwrites = frozenset({STATEMENT_STATUS})
        elif value := self._find_assigned_value(head):
            statement.overwrites = statement.accesses[0].writes
            statement.constant = self._find_constant(value)
        has_variables = statement.accesses[0].reads or statement.accesses[0].writes
        statement.is_procedural = verb not in _SQL_VERBS or bool(has_variables)
        if verb in ("SET", "RESET"):
            statement.setting_key = find_setting_key(head, self._source.text)
            if statement.is_procedural or not statement.setting_key:
                statement.setting_key, statement.lasting_state = None, "a setting"
        statement.call = read_call(head, self._source.text, self._find_variable)
        return statement

    def _read_try_block(self, parts: BlockParts) -> TryBlock | None:
        conditions = [[node.key for node in condition] for condition, _ in parts.handlers]
        if conditions != [["WHEN", "OTHERS"]]:
            return None
        body, handler = parts.body, parts.handlers[0][1]
        return TryBlock([*map(self._read_statement, body)], [*map(self._read_statement, handler)])

    def _find_assigned_value(self, nodes: Nodes) -> Nodes:
        """Return the value, if the clause `nodes` assigns the whole of a variable."""
        if not (nodes[0].key and self._find_variable(nodes[0])):
            return ()
        keys = get_key(nodes, 1), get_key(nodes, 2)
        return nodes[3:] if keys == (":", "=") else nodes[2:] if keys[0] == "=" else ()

    def _find_constant(self, nodes: Nodes) -> Constant | None:
        is_constant = is_deterministic(nodes, self._find_variable)
        return Constant(self._get_text(nodes[0], nodes[-1])) if is_constant else None

    def _get_access(self, nodes: Nodes) -> VariableAccess:
        value = self._find_assigned_value(nodes)
        reads = {
            variable
            for node in iterate_nodes(value or nodes)
            if (variable := self._find_variable(node) or _IMPLICIT_VARIABLES.get(node.key))
        }
        writes = frozenset(filter(None, map(self._find_variable, _list_assigned_nodes(nodes))))
        is_computation = self._is_pure(nodes) and nodes[0].key not in _CONDITION_VERBS
        is_computation &= "SELECT" not in list_keys(nodes)
        return VariableAccess(frozenset(reads), writes, is_computation, nodes[0].key == "CALL")

    def _is_pure(self, nodes: Nodes) -> bool:
        verb = nodes[0].key
        if may_have_side_effect(nodes) or may_be_assertion(nodes):
            return False
        if verb == "SELECT":
            return list_keys(nodes) & {"INTO", "STRICT", "FOR"} == {"INTO"}
        if verb == "RAISE":
            return not _is_raise(nodes)
        is_keyword = verb in ("NULL", "GET", "BEGIN", "ELSE", "END", "COMMIT", *_CONDITION_VERBS)
        return is_keyword or bool(self._find_assigned_value(nodes))


def _is_raise(nodes: Nodes) -> bool:
    verb = nodes[0].key
    return verb == "ASSERT" or (verb == "RAISE" and get_key(nodes, 1) not in MESSAGE_LEVELS)


def _list_assigned_nodes(nodes: Nodes) -> Iterator[SyntaxNode]:
    """Yield the names that the clause `nodes` may assign, apart from a call's output arguments."""
    verb = nodes[0].key
    if verb in ("GET", "FETCH", "OPEN", "MOVE", "CLOSE"):
        yield from nodes
    elif verb in ("FOR", "FOREACH"):
        yield from nodes[: find_key(nodes, ("IN",))]
    else:
        yield nodes[0]
        for index, node in enumerate(nodes):
            if node.key == "INTO" and get_key(nodes, index - 1) not in ("INSERT", "MERGE"):
                yield from nodes[index : find_key(nodes, ("FROM", "USING"), index)]


def find_setting_key(nodes: Nodes, text: str) -> str | None:
    """Return the name of the session's setting, if the statement `nodes` assigns it a constant."""
    keys = [node.key for node in nodes]
    if keys[0] == "SELECT" and len(nodes) == 3 and nodes[1].parts[-1:] == ("set_config",):
        arguments = [node for node in nodes[2].children if node.key != ","]
        is_constant = [node.kind for node in arguments[:2]] == [NodeKind.STRING] * 2
        is_for_session = [node.key for node in arguments[2:]] == ["FALSE"]
        return arguments[0].value.lower() if is_constant and is_for_session else None
    if keys[0] not in ("SET", "RESET") or not nodes[1:]:
        return None
    if keys[1] in ("TRANSACTION", "CONSTRAINTS", "LOCAL"):
        return None
    names = nodes[2:3] if keys[1] == "SESSION" else nodes[1:2]
    return "".join(text[node.start : node.end] for node in names).lower()


def read_call(
    nodes: Nodes, text: str, find_variable: Callable[[SyntaxNode], Variable | None]
) -> RoutineCall | None:
    """Return the call, if the statement `nodes` is nothing but a call of a routine."""
    is_call = nodes[0].key in ("CALL", "PERFORM", "SELECT") and len(nodes) == 3
    if not (is_call and nodes[1].parts and nodes[2].key == "("):
        return None
    arguments = []
    for item in split_nodes(nodes[2].children, ","):
        is_named = (get_key(item, 1), get_key(item, 2)) in (("=", ">"), (":", "="))
        value_nodes = item[3:] if is_named else item
        value: Constant | Variable | None = None
        if is_deterministic(value_nodes, lambda _: False):
            value = Constant(text[value_nodes[0].start : value_nodes[-1].end])
        if len(value_nodes) == 1 and len(value_nodes[0].parts) == 1:
            value = find_variable(value_nodes[0]) or value
        arguments.append(Argument("".join(item[0].parts) if is_named else None, value))
    return RoutineCall(nodes[1].parts, arguments)
