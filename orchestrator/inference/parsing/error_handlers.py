"""Records the blocks whose errors are caught: TRY ... CATCH, and BEGIN ... EXCEPTION."""

from dataclasses import dataclass

from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.summary import FlowEvent, build_flow_step


@dataclass
class _Block:
    #: The index in `SqlParser.steps` of the block's first step.
    start: int
    #: Each handler so far: True if it always raises, False if it may not, None if undecided.
    handler_outcomes: list[bool | None]


class BlockTracker:
    """Follows the nesting of blocks, and adds the `FlowEvent` steps of those with handlers.

    A branch or a loop counts as a block, because a statement in it may not run.
    """

    def __init__(self, parser: SqlParser) -> None:
        self._parser = parser
        self._blocks: list[_Block] = []

    @property
    def is_in_handler(self) -> bool:
        """Whether the current statement is directly in an error handler."""
        return bool(self._blocks and self._blocks[-1].handler_outcomes)

    def open_block(self) -> None:
        self._blocks.append(_Block(len(self._parser.steps), []))

    def open_handler(self) -> None:
        """Start a handler for the errors of the innermost block."""
        if not self._blocks:
            self._blocks.append(_Block(0, []))
        if not self.is_in_handler:
            self._parser.steps.insert(self._blocks[-1].start, build_flow_step(FlowEvent.TRY))
        self._parser.add_flow_step(FlowEvent.CATCH)
        self._blocks[-1].handler_outcomes.append(None)

    def close_block(self) -> None:
        if self._blocks and (outcomes := self._blocks.pop().handler_outcomes):
            self._parser.add_flow_step(FlowEvent.RETHROW if all(outcomes) else FlowEvent.RESUME)

    def record_raise(self) -> None:
        """Record a statement that fails the process, unless an outer block catches the error."""
        if self.is_in_handler and self._blocks[-1].handler_outcomes[-1] is None:
            self._blocks[-1].handler_outcomes[-1] = True

    def record_jump(self) -> None:
        """Record a statement, such as RETURN, that may bypass the statements after it."""
        self._parser.has_branched = True
        for block in self._blocks:
            if block.handler_outcomes[-1:] == [None]:
                block.handler_outcomes[-1] = False

    def close_all_blocks(self) -> None:
        """Close the blocks that malformed SQL has left open."""
        while self._blocks:
            self.close_block()
