"""Divides PL/pgSQL into its top-level statements."""

from typing import NamedTuple

from orchestrator.importer.sql.statements import UnsplittableError
from orchestrator.inference.parsing.nodes import Nodes, find_key, get_key
from orchestrator.inference.postgres.plpgsql import CONDITIONS, get_condition_length

_OPENERS = ("BEGIN", "IF", "CASE", "LOOP", "WHILE", "FOR", "FOREACH")
_KEYWORDS = ("BEGIN", "DECLARE", "LOOP", "ELSE", "EXCEPTION")


def list_clauses(nodes: Nodes) -> list[Nodes]:
    """Return the simple statements, conditions, declarations and control keywords of `nodes`."""
    clauses, index = [], 0
    while index < len(nodes):
        key, end = nodes[index].key, find_key(nodes, (";",), index)
        if key in ("<", "#"):
            raise UnsplittableError("it has a label or a compiler option")
        if key in _KEYWORDS:
            end = next_index = index + 1
        elif key in CONDITIONS:
            end = index + get_condition_length(nodes[index:end])
            next_index = end + (key != "CASE")
        else:
            next_index = end + 1
        if end > index:
            clauses.append(nodes[index:end])
        index = next_index
    return clauses


class BlockParts(NamedTuple):
    """The parts of `DECLARE ... BEGIN ... EXCEPTION ... END`. A statement is a list of clauses."""

    declarations: list[Nodes]
    body: list[list[Nodes]]
    #: The conditions of the EXCEPTION section, each with its statements.
    handlers: list[tuple[Nodes, list[list[Nodes]]]]


def split_block(clauses: list[Nodes]) -> BlockParts | None:
    """Return the parts of the block `clauses`, or None if its BEGIN and END do not match."""
    keys = [clause[0].key for clause in clauses]
    if "BEGIN" not in keys or keys[-1] != "END" or get_key(clauses[-1], 1) in _OPENERS:
        return None
    start = keys.index("BEGIN")
    parts = BlockParts([clause for clause in clauses[:start] if clause[0].key != "DECLARE"], [], [])
    statements, depth, is_declaring = parts.body, 0, False
    for clause in clauses[start + 1 : -1]:
        key = clause[0].key
        if depth == 0 and not is_declaring:
            if key == "WHEN":
                parts.handlers.append((clause, statements := []))
            if key in ("WHEN", "EXCEPTION"):
                continue
            statements.append([])
        statements[-1].append(clause)
        is_declaring = key == "DECLARE" or (is_declaring and key != "BEGIN")
        depth += (key in _OPENERS) - (key == "END")
        if depth < 0:
            return None
    return None if depth else parts
