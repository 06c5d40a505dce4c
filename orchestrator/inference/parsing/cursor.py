"""A cursor over syntax nodes, for statements that are simple enough to need no grammar."""

from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    find_key,
    get_key,
)
from orchestrator.inference.summary import NameParts


class NodeCursor:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.position = 0

    @property
    def key(self) -> str:
        return get_key(self.nodes, self.position)

    @property
    def remaining(self) -> Nodes:
        return self.nodes[self.position :]

    def accept(self, *phrases: str) -> str:
        """Consume and return the first of `phrases` that matches, or return an empty string."""
        first_key = self.key
        for phrase in phrases:
            if not phrase.startswith(first_key):
                continue
            keys = phrase.split()
            if all(get_key(self.nodes, self.position + i) == key for i, key in enumerate(keys)):
                self.position += len(keys)
                return phrase
        return ""

    def accept_all(self, *phrases: str) -> set[str]:
        return set(iter(lambda: self.accept(*phrases), ""))

    def seek(self, phrase: str) -> bool:
        """Advance past the next occurrence of `phrase`, and return whether it was found.

        If `phrase` is not found, the position is unchanged.
        """
        start = self.position
        while (index := find_key(self.nodes, phrase.split()[:1], self.position)) < len(self.nodes):
            self.position = index
            if self.accept(phrase):
                return True
            self.position += 1
        self.position = start
        return False

    def skip_past(self, phrase: str) -> NodeCursor:
        if not self.seek(phrase):
            raise UnsupportedSqlError(f"cannot be parsed: {phrase} is missing")
        return self

    def read_node(self) -> SyntaxNode:
        if self.position >= len(self.nodes):
            raise UnsupportedSqlError("cannot be parsed: it ends unexpectedly")
        self.position += 1
        return self.nodes[self.position - 1]

    def read_name(self) -> NameParts:
        node = self.read_node()
        if node.kind is not NodeKind.NAME:
            raise UnsupportedSqlError("cannot be parsed: a name is missing")
        return node.parts

    def read_group(self) -> Nodes:
        """Consume the next node if it is a parenthesized group, and return its children.

        For any other node, return an empty tuple and do not advance.
        """
        return self.read_node().children if self.key == "(" else ()

    def read_names(self) -> list[NameParts]:
        """Consume and return a comma-separated list of names.

        A column list or parameter list after a name is skipped.
        """
        names = []
        while True:
            self.accept("ONLY")
            names.append(self.read_name())
            self.accept("*")
            self.read_group()
            if not self.accept(","):
                return names
