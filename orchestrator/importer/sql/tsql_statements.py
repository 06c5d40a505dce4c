"""Converts the blocks of one T-SQL batch or procedure to serial statements."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from orchestrator.importer.sql.expressions import (
    get_literal_value,
    is_deterministic,
    list_keys,
)
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.statements import (
    GENERATED_KEY,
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
from orchestrator.importer.sql.tsql_blocks import Block, flatten_blocks
from orchestrator.importer.sql.tsql_variables import CALL_VERBS, VariableScope
from orchestrator.inference.parsing.nodes import NodeKind, Nodes, get_key, split_nodes

_TRANSACTION, _IDENTITY_INSERT = "a transaction", "IDENTITY_INSERT"
_TRANSACTION_WORDS = ("TRAN", "TRANSACTION", "DISTRIBUTED")
#: Options that do not affect the result of a statement that succeeds.
_ERROR_OPTIONS = ("NOCOUNT", "XACT_ABORT")
_SESSION_VERBS = ("USE", "SETUSER", "REVERT")
_NONZERO_TEST = re.compile(r"IF[\s(]*@+\w+\s*(?:<>|!=|<|>)\s*0[\s)]*", re.IGNORECASE)


class TsqlStatementReader:
    """The offsets of all nodes refer to `source.text`."""

    def __init__(self, source: SourceText, nodes: Nodes, start: int) -> None:
        """`nodes` are the whole batch, which begins at the offset `start`."""
        self.variables = VariableScope(source.text)
        self._source = source
        self._node_ends = [start, *(node.end for node in nodes)]
        #: The variables that hold the error number or return code of a statement.
        self._status_variables: set[Variable] = set()

    def read_statements(self, blocks: Sequence[Block]) -> list[SerialStatement]:
        statements: list[SerialStatement] = []
        for block in flatten_blocks(blocks):
            if block.verb == "DECLARE" and get_key(block.head, 1).startswith("@"):
                # Each step declares its own variables, so only the initial values remain.
                items = [item for item in self._declare_variables(block.head) if item[1]]
                statements += self._read_assignments(block, items)
            elif items := self.variables.list_selected_values(block.head):
                statements += self._read_assignments(block, items)
            else:
                statements.append(self._read_statement(block))
        return statements

    def get_text(self, nodes: Nodes) -> str:
        return self._source.text[nodes[0].start : nodes[-1].end]

    def _create_statement(self, text: str, offset: int) -> SerialStatement:
        location, file_part = self._source.locate_offset(offset)
        return SerialStatement(text, location, self, file_part)

    def _declare_variables(self, nodes: Nodes) -> list[tuple[Variable, Nodes]]:
        file = self._source.locate_offset(nodes[0].start)[0].file
        items = split_nodes(nodes[1:], ",") if nodes[0].key == "DECLARE" else []
        return list(filter(None, (self.variables.declare_variable(item, file) for item in items)))

    def _read_assignments(
        self, block: Block, items: Sequence[tuple[Variable, Nodes]]
    ) -> Iterator[SerialStatement]:
        """Yield a statement for each of `items`, the variables and values that `block` assigns."""
        access, is_pure = self.variables.get_access(block.head), self.variables.is_pure(block.head)
        # A second statement would read the status of the first.
        has_status = STATEMENT_STATUS in access.reads
        for group in [items] if has_status else [[item] for item in items]:
            assignments = ", ".join(f"{v.name} = {self.get_text(value)}" for v, value in group)
            verb = "SELECT" if group[1:] else "SET"
            statement = self._create_statement(f"{verb} {assignments}", block.start)
            targets = frozenset(variable for variable, _ in group)
            reads = frozenset().union(*(self.variables.get_access(v).reads for _, v in group))
            statement.is_pure = is_pure
            statement.accesses = [VariableAccess(reads, targets, access.is_computation)]
            statement.overwrites = targets | {STATEMENT_STATUS}
            statement.constant = None if has_status else self._find_constant(group[0][1])
            if has_status and "@@ERROR" in list_keys(block.head):
                self._status_variables |= targets
            yield statement

    def _read_statement(self, block: Block) -> SerialStatement:
        leaves = list(block.iterate_blocks())
        statement = self._create_statement(self._build_text(block, leaves), block.start)
        statement.declarations = frozenset(
            variable for leaf in leaves for variable, _ in self._declare_variables(leaf.head)
        )
        accesses = [self.variables.get_access(leaf.head) for leaf in leaves]
        # Only the first statement of a block sees the status of the statement before the block.
        first_index = next((i for i, leaf in enumerate(leaves) if leaf.verb != "BEGIN"), 0)
        statement.accesses = [
            access._replace(reads=access.reads - {STATEMENT_STATUS})
            if index > first_index
            else access
            for index, access in enumerate(accesses)
        ]
        statement.is_pure = all(self.variables.is_pure(leaf.head) for leaf in leaves)
        statement.has_nested_work = sum(not self.variables.is_pure(b.head) for b in leaves) > 2
        statement.overwrites = self.variables.list_overwritten(block.head) | {STATEMENT_STATUS}
        if block.verb == "INSERT":
            statement.overwrites |= {GENERATED_KEY}
        if block.verb in CALL_VERBS or "@@ERROR" in list_keys(block.head):
            self._status_variables |= statement.overwrites - {STATEMENT_STATUS}
        self._classify_exits(statement, block, leaves)
        self._classify_session_state(statement, leaves)
        if block.verb == "SET" and get_key(block.head, 2) == "=":
            statement.constant = self._find_constant(block.head[3:])
        elif block.verb in CALL_VERBS:
            statement.call = self._read_call(block.head[1:])
        elif block.is_try:
            body, handler = map(self.read_statements, (block.body, block.alternative))
            statement.try_block = TryBlock(body, handler)
        return statement

    def _build_text(self, block: Block, leaves: Sequence[Block]) -> str:
        """Return the text of `block` after its comments, with each RETURN valid in a script."""
        text = self._source.text
        position = self._node_ends[max(bisect_left(self._node_ends, block.start + 1) - 1, 0)]
        pieces: list[str] = []
        if block.head[0].end == block.start:
            # The source omits this EXEC, since the call starts its batch.
            pieces += (text[position : block.start], "EXEC ")
            position = block.start
        for leaf in leaves:
            if leaf.verb == "RETURN" and leaf.head[1:]:
                pieces += (text[position : leaf.start], self._format_return(leaf))
                position = leaf.end
        if any(
            self._returns_code(b)
            for t in leaves
            if t.is_try
            for c in t.body
            for b in c.iterate_blocks()
        ):
            raise UnsplittableError("it returns a code from inside a TRY block")
        return "".join([*pieces, text[position : block.end]]).strip()

    def _returns_code(self, leaf: Block) -> bool:
        value = leaf.head[1:] if leaf.verb == "RETURN" else ()
        return bool(value) and self.get_text(value).strip("() ") != "0"

    def _format_return(self, leaf: Block) -> str:
        if not self._returns_code(leaf):
            return "RETURN"
        return (
            f"BEGIN IF ({self.get_text(leaf.head[1:])}) <> 0 "
            "RAISERROR('The return code is not 0.', 16, 1); RETURN; END"
        )

    def _classify_exits(
        self, statement: SerialStatement, block: Block, leaves: Sequence[Block]
    ) -> None:
        is_raise = self.variables.is_raise
        condition_reads = statement.accesses[0].reads
        handler_start = block.body[-1].end if block.is_try and block.body else block.end
        is_status_check = block.verb == "IF" and bool(
            "@@ERROR" in list_keys(block.head) or self._status_variables & condition_reads
        )
        # After these, a RETURN ends a process that has already failed. In a CATCH block, a
        # variable severity is that of the error.
        failing_starts = {
            following.start
            for leaf in leaves
            for siblings in (leaf.body, leaf.alternative)
            for previous, following in pairwise(siblings)
            if self.variables.always_raises(previous.head)
            or (is_raise(previous.head) and previous.start >= handler_start)
        }
        for leaf in leaves:
            is_failure = is_raise(leaf.head) or leaf.start in failing_starts
            if self._returns_code(leaf):
                statement.may_return_code = True
                is_failure |= bool(get_literal_value(leaf.head[1:], self._source.text)) or (
                    is_status_check
                    and not block.alternative
                    and bool(_NONZERO_TEST.fullmatch(self.get_text(block.head)))
                    and self.variables.get_access(leaf.head).reads <= condition_reads
                )
            statement.is_guard |= is_failure and not is_status_check
            statement.may_return |= leaf.verb == "RETURN" and not is_failure
            if leaf is block and (is_failure or leaf.verb == "RETURN"):
                is_plain = not (is_failure or statement.may_return_code)
                statement.exit = Exit.SUCCESS if is_plain else Exit.FAILURE
        if block.is_try:
            # A CATCH block that raises its error again makes its statement fail as any other does.
            statement.is_guard = any(
                is_raise(b.head) for c in block.body for b in c.iterate_blocks()
            )

    def _classify_session_state(self, statement: SerialStatement, leaves: Sequence[Block]) -> None:
        changes = dict.fromkeys((_TRANSACTION, _IDENTITY_INSERT), 0)
        for leaf in leaves:
            keys = [node.key for node in leaf.head]
            if keys[0] == "BEGIN" and get_key(leaf.head, 1) in _TRANSACTION_WORDS:
                changes[_TRANSACTION] += 1
            elif keys[0] == "COMMIT" or (
                keys[0] == "ROLLBACK" and len(keys) < 3 and not leaves[1:]
            ):
                changes[_TRANSACTION] -= 1
            elif keys[:2] == ["SET", _IDENTITY_INSERT]:
                changes[_IDENTITY_INSERT] += 1 if keys[-1] == "ON" else -1
            elif keys[0] in CALL_VERBS and keys[1:2] == ["AS"]:
                statement.lasting_state = "EXECUTE AS"
            elif not statement.is_pure and (key := self._get_setting_key(leaf.head)):
                is_constant = not (leaves[1:] or statement.accesses[0].reads)
                if key == "SET IMPLICIT_TRANSACTIONS" and keys[-1] == "ON":
                    statement.lasting_state = _TRANSACTION
                elif is_constant and keys[0] in ("SET", "USE"):
                    statement.setting_key = key
                elif key.removeprefix("SET ") not in _ERROR_OPTIONS:
                    statement.lasting_state = f"the effect of {key}"
        # A branch may not run, so it closes nothing for certain.
        statement.nesting_changes = {s: n for s, n in changes.items() if n > 0 or not leaves[1:]}

    def _get_setting_key(self, nodes: Nodes) -> str | None:
        if nodes[0].key in _SESSION_VERBS:
            return nodes[0].key
        if nodes[0].key != "SET" or not nodes[1:] or self.variables.find_variable(nodes[1]):
            return None
        is_switch = nodes[-1].key in ("ON", "OFF")
        return " ".join(node.key for node in (nodes[:-1] if is_switch else nodes[:2]))

    def _find_constant(self, nodes: Nodes) -> Constant | None:
        is_constant = is_deterministic(nodes, self.variables.find_variable)
        return Constant(self.get_text(nodes)) if is_constant else None

    def _read_call(self, nodes: Nodes) -> RoutineCall | None:
        if not nodes or nodes[0].kind is not NodeKind.NAME or nodes[0].key[:1] == "@":
            return None
        arguments = []
        for item in split_nodes(nodes[1:], ","):
            is_named = get_key(item, 1) == "="
            value_nodes = item[2:] if is_named else item
            variable = self.variables.find_variable(item[-1]) if len(value_nodes) == 1 else None
            is_literal = get_literal_value(value_nodes, self._source.text) is not None
            is_literal |= [node.key for node in value_nodes] == ["NULL"]
            value = Constant(self.get_text(value_nodes)) if is_literal else variable
            arguments.append(Argument(item[0].key[1:].lower() if is_named else None, value))
        return RoutineCall(nodes[0].parts, arguments)
