"""Opens the TRY block that surrounds the work of a load, so that its contents can be split."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.importer.sql.routines import RoutineIndex
from orchestrator.importer.sql.statements import Exit, SerialStatement

#: A failed process's transaction is rolled back in any case.
_ROLLBACK = re.compile(
    r"(?:if\W+(?:@@trancount|xact_state\W+)[\s<>=!()\d-]*(?:begin\s+)?)?"
    r"rollback(?:\s+tran(?:saction)?)?\W*(?:end)?"
)


class OpenedProgram(NamedTuple):
    """A program in which the statements of one TRY block and its handler are at the top level."""

    statements: list[SerialStatement]
    body_start: int
    handler_start: int
    #: The index of the first statement after the handler.
    remainder_start: int
    #: The statement that ends the handler, so that the remainder runs only after a success.
    handler_exit: Exit | None


def remove_final_return(statements: Sequence[SerialStatement]) -> list[SerialStatement]:
    has_return = bool(statements) and statements[-1].exit is Exit.SUCCESS
    return list(statements[:-1] if has_return else statements)


def may_return_early(statements: Sequence[SerialStatement]) -> bool:
    """Return whether a routine's `statements` may return before their end, or return a code."""
    statements = remove_final_return(statements)
    if statements and (block := statements[-1].try_block):
        statements = [*statements[:-1], *remove_final_return(block.body), *block.handler]
    return any(statement.may_return_code or statement.may_return for statement in statements)


def open_try_block(
    statements: Sequence[SerialStatement], routines: RoutineIndex
) -> OpenedProgram | None:
    """Return `statements` with their TRY block opened, or None unless one surrounds their work."""
    blocks = [(index, s.try_block) for index, s in enumerate(statements) if s.try_block]
    if len(blocks) != 1:
        return None
    ((index, block),) = blocks
    remainder = statements[index + 1 :]
    has_remainder = any(statement.is_work for statement in remainder)
    body = list(block.body) if has_remainder else remove_final_return(block.body)
    handler = [
        s for s in block.handler if not _ROLLBACK.fullmatch(routines.get_session_use(s).code)
    ]
    handler_exit = None
    while handler and (handler[-1].exit or handler[-1].is_pure):
        handler_exit = handler.pop().exit or handler_exit
    if not any(statement.is_work for statement in handler):
        handler = []
    inner_count = sum(statement.is_work for statement in body)
    outer_count = sum(statement.is_work for statement in statements) - 1
    is_local = outer_count > inner_count or outer_count == inner_count == 1
    # Such a handler expects an error of its own statements, as around a DROP of a missing table.
    if is_local and handler_exit is not Exit.FAILURE:
        return None
    # The remainder would become one process, which can cost more than opening the block gains.
    if handler and sum(statement.is_work for statement in remainder) > max(inner_count, 1):
        return None
    handler_start = index + len(body)
    return OpenedProgram(
        [*statements[:index], *body, *handler, *remainder],
        index,
        handler_start,
        handler_start + len(handler),
        handler_exit,
    )
