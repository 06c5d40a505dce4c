"""SQL text, with the file and line from which each of its lines came."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Self

from orchestrator.databases.client_scripts import ScriptPart, get_part_separator
from orchestrator.importer.loads import build_source_error
from orchestrator.importer.sql.expressions import iterate_nodes
from orchestrator.inference.parsing.line_index import LineIndex
from orchestrator.inference.parsing.nodes import NodeKind, Nodes
from orchestrator.model.errors import InvalidConfigurationError, SourceLocation


class SourceText:
    def __init__(
        self, text: str, origins: Sequence[tuple[int, SourceLocation, ScriptPart | None]]
    ) -> None:
        """Each of `origins` has the 0-based index of a line of `text`, and that line's origin."""
        self.text, self._origins = text, origins
        self.lines = LineIndex(text)

    @classmethod
    def from_text(cls, text: str, location: SourceLocation) -> Self:
        return cls(text, [(0, location, None)])

    @classmethod
    def from_parts(cls, parts: Sequence[ScriptPart], dialect: str) -> Self:
        separator = get_part_separator(dialect)
        line_indexes = accumulate(
            ((part.text + separator).count("\n") for part in parts), initial=0
        )
        origins = [
            (index, SourceLocation(str(part.path), part.line), part if part.is_whole_file else None)
            for index, part in zip(line_indexes, parts, strict=False)
        ]
        return cls(separator.join(part.text for part in parts), origins)

    def locate_offset(self, offset: int) -> tuple[SourceLocation, ScriptPart | None]:
        """Return the origin of the character at `offset`, and the whole file that contains it."""
        line_index = self.lines.count_lines_before(offset)
        position = bisect_right(self._origins, line_index, key=lambda origin: origin[0]) - 1
        first_index, location, part = self._origins[position]
        return location._replace(line=(location.line or 1) + line_index - first_index), part

    def build_error(self, offset: int, cause: str) -> InvalidConfigurationError:
        return build_source_error(self.locate_offset(offset)[0], cause)

    def check_well_formed(self, nodes: Nodes, base_offset: int = 0) -> None:
        """Raise an error if `nodes`, whose offsets count from `base_offset`, are malformed."""
        for node in iterate_nodes(nodes):
            if node.kind is NodeKind.MALFORMED:
                raise self.build_error(
                    base_offset + node.start,
                    "A bracket, quote or comment is not closed, or a number is malformed.",
                )
