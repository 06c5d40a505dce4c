"""Determines whether SQL Server may truncate a constant string, which it does with no error."""

from orchestrator.inference.parsing.nodes import NodeKind, Nodes, get_key
from orchestrator.inference.parsing.parser import SqlParser

#: The size of a concatenation is limited to this, unless an operand has a `max` type.
_MAX_CONCATENATION_BYTES = 8000
_SYSNAME_LENGTH = 128
_UNICODE_TYPES = ("NCHAR", "NVARCHAR", "NATIONAL")
_STRING_TYPES = (*_UNICODE_TYPES, "CHAR", "CHARACTER", "VARCHAR")


def may_truncate_assignment(parser: SqlParser, type_nodes: Nodes, text: str) -> bool:
    """Return whether a variable of the type `type_nodes` may hold only a prefix of `text`."""
    type_nodes = type_nodes[get_key(type_nodes, 0) == "AS" :]
    type_name = "".join(type_nodes[0].parts[-1:]).upper() if type_nodes else ""
    text = text.rstrip()
    if type_name == "SYSNAME":
        return _count_characters(text, is_unicode=True) > _SYSNAME_LENGTH
    # The length of an alias type is not known.
    if type_name not in _STRING_TYPES:
        return True
    length_nodes = type_nodes[-1].children
    length = parser.get_text(length_nodes).upper() if length_nodes else "1"
    return length != "MAX" and not (
        length.isdecimal()
        and _count_characters(text, is_unicode=type_name in _UNICODE_TYPES) <= int(length)
    )


def may_truncate_concatenation(parser: SqlParser, nodes: Nodes) -> bool:
    """Return whether the constant string expression `nodes` may lose its end."""
    while nodes[0].key == "(":
        nodes = nodes[0].children
    text, character_size = "", 1
    for literal in (node for node in nodes if node.kind is NodeKind.STRING):
        literal_character_size = 2 if parser.source[literal.start] in "nN" else 1
        # A literal above the limit has a `max` type, and so has each concatenation from there on.
        if len(literal.value) * literal_character_size > _MAX_CONCATENATION_BYTES:
            break
        text += literal.value
        character_size = max(character_size, literal_character_size)
    length = _count_characters(text, is_unicode=character_size == 2)
    return length * character_size > _MAX_CONCATENATION_BYTES


def _count_characters(text: str, *, is_unicode: bool) -> int:
    """Return an upper bound for the length of `text`, in the units of a type's declared length."""
    if is_unicode:
        return len(text.encode("utf-16-le", "replace")) // 2
    return len(text.encode("utf-8", "replace"))
