"""Parses EXEC of a procedure, of a system procedure or of a string."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    evaluate_string_constant,
    find_key,
    get_key,
    iterate_levels,
    split_nodes,
    split_words,
)
from orchestrator.inference.parsing.parser import DYNAMIC_SQL
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag, SummaryStep
from orchestrator.inference.tsql.state import TsqlParserBase
from orchestrator.inference.tsql.truncation import (
    may_truncate_assignment,
    may_truncate_concatenation,
)

#: For each variable, every string assigned to it, with the node of the assignment.
Constants = Mapping[str, Sequence[tuple[str, SyntaxNode]]]

_IGNORED_PROCEDURES = split_words(
    """sp_getapplock sp_releaseapplock sp_set_session_context sp_addextendedproperty
    sp_updateextendedproperty sp_dropextendedproperty sp_addrolemember sp_droprolemember
    sp_xml_preparedocument sp_xml_removedocument sp_recompile sp_spaceused sp_help sp_helptext
    sp_helpindex sp_who sp_who2 sp_configure sp_addmessage xp_logevent
    sp_updatestats"""
)
#: The number of parameters of sp_send_dbmail that are known to precede @query.
_MAIL_POSITIONAL_LIMIT = 10


def find_constant_variables(parser: TsqlParserBase, statements: Sequence[Nodes]) -> Constants:
    """Return the assigned values of each variable that only ever holds string constants.

    Only the variables that `statements` declare are included, and none whose value may be
    truncated.
    """
    values: defaultdict[str, list[tuple[str, SyntaxNode]]] = defaultdict(list)
    declared_types: dict[str, Nodes] = {}
    non_constant_variables: set[str] = set()
    for statement in statements:
        verb = statement[0].key
        for item in split_nodes(statement[1:], ","):
            variable, equals_index = item[0].key, find_key(item, ("=",))
            text = evaluate_string_constant(item[equals_index + 1 :], "+")
            if verb == "DECLARE":
                declared_types[variable] = item[1:equals_index]
            if text is not None and (verb == "DECLARE" or (verb == "SET" and equals_index == 1)):
                values[variable].append((text, item[equals_index + 1]))
                if may_truncate_concatenation(parser, item[equals_index + 1 :]):
                    non_constant_variables.add(variable)
            elif verb == "DECLARE":
                non_constant_variables.update([variable] if equals_index < len(item) else [])
            elif verb not in ("PRINT", "IF", "WHILE", "EXEC", "EXECUTE"):
                non_constant_variables.update(node.key for node in item)
        non_constant_variables.update(_list_indirect_assignments(statement))
    return {
        name: texts
        for name, texts in values.items()
        if name in declared_types and name not in non_constant_variables
        if not any(may_truncate_assignment(parser, declared_types[name], text) for text, _ in texts)
    }


def _list_indirect_assignments(statement: Nodes) -> Iterator[str]:
    """Yield the keys before OUTPUT in `statement`, or all keys of a query in parentheses."""
    for level in iterate_levels(statement):
        for index, node in enumerate(level):
            if statement[0].key == "(" or get_key(level, index + 1) in ("OUT", "OUTPUT"):
                yield node.key


def parse_execute(parser: TsqlParserBase, cursor: NodeCursor, constants: Constants) -> None:
    if cursor.accept("AS"):
        # Another user may have another default schema.
        raise UnsupportedSqlError("changes the user, which may change how names are resolved")
    if cursor.key == "(":
        text = split_nodes(cursor.read_group(), ",")
        if cursor.seek("AT"):
            raise UnsupportedSqlError("runs SQL on another server")
        _parse_sql_string(parser, text[0] if text else (), constants)
        return
    if get_key(cursor.nodes, cursor.position + 1) == "=":
        cursor.position += 2
    name = cursor.read_name()
    if name[0].startswith("@"):
        raise UnsupportedSqlError("calls a procedure whose name is in a variable")
    if name[-1].startswith("#"):
        if (body := parser.temporary_procedures.get(name[-1].casefold())) is None:
            raise UnsupportedSqlError("calls a temporary procedure whose definition is not known")
        parser.add_step(SqlAction.BATCH, body=body)
        return
    arguments = split_nodes(cursor.remaining[: find_key(cursor.remaining, ("WITH",))], ",")
    is_system = len(name) == 1 or (len(name) < 4 and name[-2].lower() in ("sys", "dbo", ""))
    system_name = name[-1].lower() if is_system else ""
    database = name[:1] if len(name) == 3 else ()
    if system_name == "sp_executesql":
        statement = _find_argument(arguments, 0, "@STMT", "@STATEMENT")
        _parse_sql_string(parser, statement, constants, database)
    elif system_name == "sp_send_dbmail":
        _parse_mail_query(parser, arguments, constants)
    elif system_name == "sp_rename":
        _parse_rename(parser, arguments, database)
    elif system_name in ("sp_refreshview", "sp_refreshsqlmodule"):
        object_name = _get_string_argument(_find_argument(arguments, 0, "@VIEWNAME", "@NAME"))
        parser.add_step(SqlAction.ALTER, _qualify_name(database, parser.parse_name(object_name)))
    elif system_name == "sp_sequence_get_range":
        sequence = _get_string_argument(_find_argument(arguments, 0, "@SEQUENCE_NAME"))
        parser.add_step(SqlAction.READ, _qualify_name(database, parser.parse_name(sequence)))
    elif system_name not in _IGNORED_PROCEDURES:
        parser.add_step(SqlAction.CALL, name, kind=ObjectKind.PROCEDURE)


def _find_argument(arguments: Sequence[Nodes], position: int | None, *names: str) -> Nodes:
    for index, argument in enumerate(arguments):
        if get_key(argument, 1) != "=":
            if index == position:
                return argument
        elif argument[0].key in names:
            return argument[2:]
    return ()


def _get_string_argument(argument: Nodes) -> str:
    # T-SQL passes an unquoted name to a procedure as a string.
    if len(argument) == 1 and argument[0].kind is NodeKind.NAME and argument[0].key[:1] != "@":
        return ".".join(argument[0].parts)
    if (text := evaluate_string_constant(argument, "+")) is None:
        raise UnsupportedSqlError("takes the name of an object from a variable")
    return text


def _qualify_name(database: NameParts, name: NameParts) -> NameParts:
    return (*database, *("", *name)[-2:]) if database else name


def _parse_sql_string(
    parser: TsqlParserBase, nodes: Nodes, constants: Constants, database: NameParts = ()
) -> None:
    texts: Sequence[tuple[str, SyntaxNode]]
    is_conditional = parser.has_branched
    if (constant_text := evaluate_string_constant(nodes, "+")) is not None:
        texts = [(constant_text, nodes[0])]
    elif len(nodes) == 1 and nodes[0].key in constants:
        texts = constants[nodes[0].key]
        assignment_count = bisect_left(texts, nodes[0].start, key=lambda item: item[1].start)
        if assignment_count and not (is_conditional or (parser.has_goto and len(texts) > 1)):
            texts = [texts[assignment_count - 1]]
        # Deduplicate, or each EXEC of a variable would repeat all of its values.
        elif len(texts) > 1 and (nodes[0].key, database) in parser.executed_variables:
            return
        else:
            is_conditional = True
            parser.executed_variables.add((nodes[0].key, database))
    else:
        raise UnsupportedSqlError(DYNAMIC_SQL)
    use_steps = (SummaryStep(SqlAction.USE, database),) if database else ()
    for text, string_node in texts:
        body = use_steps + parser.summarize_string(text, string_node)
        parser.steps.append(SummaryStep(SqlAction.BATCH, body=body, is_conditional=is_conditional))


def _parse_mail_query(
    parser: TsqlParserBase, arguments: Sequence[Nodes], constants: Constants
) -> None:
    """Parse the query whose result sp_send_dbmail sends, if `arguments` have one."""
    if _find_argument(arguments, _MAIL_POSITIONAL_LIMIT):
        raise UnsupportedSqlError("may pass sp_send_dbmail a query by position")
    query = _find_argument(arguments, None, "@QUERY")
    if query and query[0].key != "NULL":
        database_argument = _find_argument(arguments, None, "@EXECUTE_QUERY_DATABASE")
        database = (_get_string_argument(database_argument),) if database_argument else ()
        _parse_sql_string(parser, query, constants, database)


def _parse_rename(parser: TsqlParserBase, arguments: Sequence[Nodes], database: NameParts) -> None:
    old_name = parser.parse_name(_get_string_argument(_find_argument(arguments, 0, "@OBJNAME")))
    kind_argument = _find_argument(arguments, 2, "@OBJTYPE")
    if (
        database
        and len(old_name) == 3
        and not kind_argument
        and (old_name[0].casefold() == database[0].casefold())
    ):
        old_name = old_name[1:]
    kind = (
        _get_string_argument(kind_argument).upper()
        if kind_argument
        else "COLUMN"
        if len(old_name) == 3
        else "OBJECT"
    )
    new_name_argument = _find_argument(arguments, 1, "@NEWNAME")
    # Without a type, `a.b` may be a column, and `a.b.c` a table. The catalog decides.
    if not kind_argument and len(old_name) == 2:
        table = _qualify_name(database, old_name[:1])
        parser.add_step(SqlAction.ALTER, table, flag=StepFlag.OPTIONAL)
    elif not kind_argument and len(old_name) == 3:
        target = ("", _get_string_argument(new_name_argument))
        parser.add_step(SqlAction.RENAME, old_name, target=target, flag=StepFlag.OPTIONAL)
    if kind == "OBJECT":
        new_name = _get_string_argument(new_name_argument)
        parser.add_step(SqlAction.RENAME, _qualify_name(database, old_name), target=("", new_name))
    elif kind in ("COLUMN", "INDEX", "STATISTICS") and len(old_name) > 1:
        action = SqlAction.ALTER if kind == "COLUMN" else SqlAction.INDEX
        flag = StepFlag.CHANGES_VALUES if kind == "COLUMN" else None
        parser.add_step(action, _qualify_name(database, old_name[:-1]), flag=flag)
    else:
        raise UnsupportedSqlError("renames an object of an unsupported type")
