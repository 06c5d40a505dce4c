"""Arranges T-SQL statements in a tree of branches, loops and blocks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.inference.parsing.nodes import Nodes, get_key, split_words
from orchestrator.inference.tsql.boundaries import split_statements

MAX_DEPTH = 200
_BEGIN_STATEMENT_WORDS = split_words("TRAN TRANSACTION DISTRIBUTED DIALOG CONVERSATION")


class BlockError(Exception):
    """The block at `offset` is malformed."""

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(cause)
        self.offset = offset


class Block(NamedTuple):
    """A simple statement, or a control statement with its contents."""

    #: The simple statement, the IF or WHILE with its condition, or the BEGIN.
    head: Nodes
    end: int
    body: Sequence[Block] = ()
    #: The ELSE branch, or the contents of the CATCH block.
    alternative: Sequence[Block] = ()

    @property
    def start(self) -> int:
        return self.head[0].start

    @property
    def verb(self) -> str:
        return self.head[0].key

    @property
    def is_try(self) -> bool:
        return (self.verb, get_key(self.head, 1)) == ("BEGIN", "TRY")

    @property
    def is_plain_block(self) -> bool:
        return self.verb == "BEGIN" and len(self.head) == 1

    def iterate_blocks(self) -> Iterator[Block]:
        """Yield this block and all that it contains, in order."""
        stack = [self]
        while stack:
            yield (block := stack.pop())
            stack += reversed([*block.body, *block.alternative])


def flatten_blocks(blocks: Sequence[Block]) -> Iterator[Block]:
    """Yield `blocks`, with each BEGIN ... END replaced by its contents."""
    for block in blocks:
        yield from flatten_blocks(block.body) if block.is_plain_block else [block]


def parse_blocks(nodes: Nodes) -> list[Block]:
    pending = list(split_statements(nodes))[::-1]
    blocks = _read_blocks(pending, 0)
    if pending:
        raise BlockError(pending[-1][0].start, "This END has no BEGIN.")
    return blocks


def _read_blocks(pending: list[Nodes], depth: int) -> list[Block]:
    blocks = []
    while pending and not _is_block_end(pending[-1]):
        blocks.append(_read_block(pending, depth))
    return blocks


def _is_block_end(nodes: Nodes) -> bool:
    return nodes[0].key == "END" and get_key(nodes, 1) != "CONVERSATION"


def _read_block(pending: list[Nodes], depth: int) -> Block:
    head = pending.pop()
    start, verb = head[0].start, head[0].key
    if depth > MAX_DEPTH:
        raise BlockError(start, f"The statements are nested more than {MAX_DEPTH} deep.")

    def read_branch() -> Block:
        if not pending or _is_block_end(pending[-1]):
            raise BlockError(start, f"A branch of this {verb} has no statement.")
        return _read_block(pending, depth + 1)

    def read_delimiter(*keys: str) -> int:
        if not pending or tuple(node.key for node in pending[-1]) != keys:
            raise BlockError(start, f"This BEGIN has no {' '.join(keys)}.")
        return pending.pop()[-1].end

    if verb == "ELSE":
        raise BlockError(start, "This ELSE has no IF.")
    if verb in ("IF", "WHILE"):
        body = read_branch()
        if verb == "IF" and pending and pending[-1][0].key == "ELSE":
            pending.pop()
            alternative = read_branch()
            return Block(head, alternative.end, [body], [alternative])
        return Block(head, body.end, [body])
    if verb != "BEGIN" or get_key(head, 1) in _BEGIN_STATEMENT_WORDS:
        return Block(head, head[-1].end)
    blocks = _read_blocks(pending, depth + 1)
    if get_key(head, 1) != "TRY":
        return Block(head, read_delimiter("END"), blocks)
    read_delimiter("END", "TRY")
    read_delimiter("BEGIN", "CATCH")
    handler = _read_blocks(pending, depth + 1)
    return Block(head, read_delimiter("END", "CATCH"), blocks, handler)
