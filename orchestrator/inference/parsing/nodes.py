"""A generic syntax tree of names, strings, symbols and bracketed groups."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from orchestrator.databases.script import Token
from orchestrator.inference.summary import NameParts

_NUMBER = re.compile(r"[\d_]+(?:e\d*)?|0x[\da-f]*|0[ob]\d+", re.IGNORECASE)
_OPENING_BRACKETS = {")": "(", "]": "["}


class UnsupportedSqlError(Exception):
    """A statement cannot be parsed or analyzed.

    The message completes "The statement ...", and becomes `UnresolvedStatement.reason`.
    """


class NodeKind(Enum):
    NAME = auto()
    STRING = auto()
    #: A number or a placeholder.
    VALUE = auto()
    SYMBOL = auto()
    GROUP = auto()
    #: A token that is never valid SQL, such as an unmatched quote.
    MALFORMED = auto()


@dataclass(slots=True)
class SyntaxNode:
    kind: NodeKind
    #: A bare word in upper case, a symbol, or a group's opening bracket. Otherwise empty.
    key: str = ""
    start: int = 0
    end: int = 0
    parts: NameParts = ()
    #: A string's value.
    value: str = ""
    children: list[SyntaxNode] = field(default_factory=list)


Nodes = Sequence[SyntaxNode]


def split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def build_keyword(key: str) -> SyntaxNode:
    return SyntaxNode(NodeKind.SYMBOL, key)


def get_key(nodes: Nodes, index: int) -> str:
    return nodes[index].key if 0 <= index < len(nodes) else ""


def find_key(nodes: Nodes, keys: Container[str], start: int = 0) -> int:
    """Return the index of the first node from `start` with a key in `keys`, or `len(nodes)`."""
    return next((i for i in range(start, len(nodes)) if nodes[i].key in keys), len(nodes))


def split_nodes(nodes: Nodes, separator: str) -> list[list[SyntaxNode]]:
    segments: list[list[SyntaxNode]] = [[]]
    for node in nodes:
        if node.key == separator:
            segments.append([])
        else:
            segments[-1].append(node)
    return [segment for segment in segments if segment]


def iterate_levels(nodes: Nodes) -> Iterator[Nodes]:
    """Yield `nodes`, and then the children of every nested group."""
    stack = [nodes]
    while stack:
        yield (level := stack.pop())
        stack += (node.children for node in reversed(level) if node.children)


def evaluate_string_constant(nodes: Nodes, concatenation_operator: str) -> str | None:
    """Return the value of the string literals in `nodes`, concatenated.

    Return None if `nodes` is empty, or contains anything other than string literals and
    `concatenation_operator`. Enclosing parentheses are ignored.
    """
    while len(nodes) == 1 and nodes[0].key == "(":
        nodes = nodes[0].children
    if nodes and all(
        node.kind is NodeKind.STRING or node.key == concatenation_operator for node in nodes
    ):
        return "".join(node.value for node in nodes)
    return None


def build_tree(tokens: Iterable[Token], *, folds_case: bool) -> list[SyntaxNode]:
    root_nodes: list[SyntaxNode] = []
    level = root_nodes
    open_groups: list[SyntaxNode] = []
    for token in tokens:
        node = _build_node(token, folds_case)
        if node.key in ("(", "["):
            node.kind = NodeKind.GROUP
            level.append(node)
            open_groups.append(node)
            level = node.children
        elif node.key in _OPENING_BRACKETS:
            if open_groups and open_groups[-1].key == _OPENING_BRACKETS[node.key]:
                open_groups.pop().end = node.end
                level = open_groups[-1].children if open_groups else root_nodes
            else:
                level.append(SyntaxNode(NodeKind.MALFORMED, "", node.start, node.end))
        elif not (level and _merge_into_previous_node(level, node)):
            level.append(node)
    for group in open_groups:
        group.kind, group.end = NodeKind.MALFORMED, node.end
    return root_nodes


def _build_node(token: Token, folds_case: bool) -> SyntaxNode:
    kind, text, start = token
    end = start + len(text)
    if kind == "placeholder":
        return SyntaxNode(NodeKind.VALUE, "", start, end)
    if kind == "symbol" or not text.strip("@#"):
        return SyntaxNode(
            NodeKind.MALFORMED if text in "'\"" else NodeKind.SYMBOL, text, start, end
        )
    if kind == "word":
        if text[0].isdigit():
            return SyntaxNode(
                NodeKind.VALUE if _NUMBER.fullmatch(text) else NodeKind.MALFORMED, "", start, end
            )
        return SyntaxNode(
            NodeKind.NAME, text.upper(), start, end, (text.lower() if folds_case else text,)
        )
    if text[0] in '"[`':
        return SyntaxNode(
            NodeKind.NAME, "", start, end, (text[1:-1].replace(text[-1] * 2, text[-1]),)
        )
    if text[0] == "/":
        return SyntaxNode(NodeKind.MALFORMED, "", start, end)
    return SyntaxNode(NodeKind.STRING, "", start, end, value=_decode_string(text))


def _decode_string(text: str) -> str:
    if text[0] == "$":
        tag_length = text.index("$", 1) + 1
        return text[tag_length:-tag_length]
    if text[0] == "'":
        return text[1:-1].replace("''", "'")
    # A numeric escape is not decoded, so SQL that contains one is unresolved.
    escapes = {"''": "'", "\\'": "'", "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\t": "\t"}
    # The group matches the gap before a continuation on the next line.
    return re.sub(
        r"''|\\.|('\s+')",
        lambda match: "" if match[1] else escapes.get(match[0], match[0]),
        text[2:-1],
    )


def _merge_into_previous_node(level: list[SyntaxNode], node: SyntaxNode) -> bool:
    """Merge `node` into the last node of `level` if the two form one token.

    Return whether `node` was merged. Such a token is a dotted name, a number, a prefixed
    string or a doubled symbol.
    """
    previous = level[-1]
    is_adjacent = previous.end == node.start
    if node.kind is NodeKind.NAME and previous.key == ".":
        if len(level) == 1 or level[-2].kind is not NodeKind.NAME:
            return False
        level.pop()
        previous = level[-1]
        parts = (*previous.parts, *node.parts)
        # An omitted server or database is the current one. Two parts cannot name a CTE.
        previous.key, previous.parts = "", parts[1:] if len(parts) > 2 and not parts[0] else parts
    elif not is_adjacent:
        return False
    elif node.kind is NodeKind.STRING and previous.key in ("N", "X", "B"):
        previous.kind, previous.key, previous.parts, previous.value = (
            NodeKind.STRING,
            "",
            (),
            node.value,
        )
    elif node.kind is NodeKind.VALUE and (
        previous.key in (".", "$") or previous.kind is NodeKind.VALUE
    ):
        previous.kind, previous.key = NodeKind.VALUE, ""
    elif node.key == previous.key and node.key in (":", "|"):
        previous.key *= 2
    elif node.key != "." or previous.kind is not NodeKind.VALUE:
        return False
    previous.end = node.end
    return True
