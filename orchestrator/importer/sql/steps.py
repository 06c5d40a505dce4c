"""Turns a group of statements into a process."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.credential_patterns import find_credentials
from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.databases.catalog import ObjectKind
from orchestrator.importer.entries import build_failing_entry, sanitize_name
from orchestrator.importer.sql.dialect import ImportDialect
from orchestrator.importer.sql.grouping import GroupedProgram, StatementGroup
from orchestrator.importer.sql.statements import SerialStatement
from orchestrator.inference import SummaryCache
from orchestrator.inference.summary import SqlAction, StepFlag
from orchestrator.model.formatting import format_names
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.process import Definition

#: Starts the comment that explains `barrier="true"`.
BARRIER_COMMENT_PREFIX = "It is a barrier, because "
_NON_WRITING_ACTIONS = (
    SqlAction.READ,
    SqlAction.LINK,
    SqlAction.USE,
    SqlAction.SEARCH_PATH,
    SqlAction.CALL,
)


class StepTargets(NamedTuple):
    """The names in a step's own text, in order."""

    written_names: Sequence[str]
    called_names: Sequence[str]
    #: The names that have no schema.
    unqualified_names: Sequence[str]


class StepBuilder:
    def __init__(
        self, dialect: ImportDialect, cache: SummaryCache, connection: str, output_directory: Path
    ) -> None:
        """`output_directory` is where the process file will be."""
        self._dialect, self._cache = dialect, cache
        self._connection, self._output_directory = connection, output_directory

    def find_targets(self, statements: Sequence[SerialStatement]) -> StepTargets:
        script = self._dialect.format_statements(statements)
        summary = self._cache.get_summary(script, self._dialect.name)
        temporary_names = {step.name for step in summary if step.flag is StepFlag.TEMPORARY}
        steps = [step for step in summary if step.name and step.name not in temporary_names]
        written_names = (
            step.target if step.kind in (ObjectKind.INDEX, ObjectKind.TRIGGER) else step.name
            for step in steps
            if step.action not in _NON_WRITING_ACTIONS
        )
        called_names = [s.call.name for s in statements if s.call]
        called_names += (s.name for s in steps if s.action is SqlAction.CALL and not s.flag)
        return StepTargets(
            list(dict.fromkeys(map(".".join, filter(None, written_names)))),
            list(dict.fromkeys(map(".".join, called_names))),
            [s.name[0] for s in steps if not s.name[1:] and s.action is not SqlAction.USE],
        )

    def merge_writers(
        self, program: GroupedProgram, groups: Sequence[StatementGroup]
    ) -> list[StatementGroup]:
        """Merge the consecutive groups that write the same tables, as TRUNCATE and INSERT do."""
        merged: list[StatementGroup] = []
        previous_names: set[str] = set()
        for group in groups:
            names = self._find_merge_key(program, group)
            if names and names == previous_names:
                merged[-1].last = group.last
                merged[-1].shared_states |= group.shared_states
            else:
                merged.append(StatementGroup(group.first, group.last, dict(group.shared_states)))
            previous_names = names
        return merged

    def _find_merge_key(self, program: GroupedProgram, group: StatementGroup) -> set[str]:
        contents = program.list_contents(group)
        if program.is_nontransactional(group) or any(s.file_part or s.is_guard for s in contents):
            return set()
        targets = self.find_targets(contents)
        return set() if targets.called_names else set(map(str.lower, targets.written_names))

    def build_entry(
        self,
        program: GroupedProgram,
        group: StatementGroup,
        settings: Sequence[SerialStatement],
        *,
        is_handler: bool = False,
    ) -> ProcessEntry:
        """Return the process for `group`, which runs after `settings`."""
        contents = program.list_contents(group)
        constants = [program.statements[index] for index in program.list_constants(group)]
        work = [program.statements[index] for index in program.list_work(group)]
        file = None if constants or is_handler else _find_whole_file(program, group)
        path = None
        if file and not any(statement.is_rewritten for statement in contents):
            path = Path(os.path.relpath(file, self._output_directory)).as_posix()
        body = self._dialect.format_statements(
            [*constants, self._dialect.wrap_handler(contents)]
            if is_handler
            else constants + contents
        )
        script = self._dialect.format_script(settings, body, body)
        is_plain = script == body
        include = self._dialect.format_include(path) if path and not is_plain else None
        has_setting = self._dialect.has_nontransactional_settings and any(
            s.setting_key for s in contents
        )
        guard = next((statement for statement in work if statement.is_guard), None)
        definition = Definition(
            sanitize_name(file.stem if file else self._choose_name(contents, work[0]), "step"),
            ProcessKind.SQL,
            script,
            connection=self._connection,
            infer=True,
            parameters=tuple(
                dict.fromkeys(
                    p for s in constants + contents for p in s.parameters if p.value is not None
                )
            ),
            transaction=False if program.is_nontransactional(group) or has_setting else None,
            is_barrier=guard is not None,
        )
        location = work[0].location
        comments = [] if file else [f"From {Path(location.file).name}, line {location.line}."]
        if group.shared_states and work[1:] and not file:
            *others, last = group.shared_states
            states = f"{format_names(others)} and {last}" if others else last
            comments.append(f"These statements stay together, because they share {states}.")
        elif any(statement.has_nested_work for statement in work) and not file:
            comments.append("A branch, a loop or a block with a handler stays whole.")
        if guard and not is_handler:
            comments.append(
                f"{BARRIER_COMMENT_PREFIX}the statement at line {guard.location.line} of "
                f"{Path(guard.location.file).name} can raise an error to stop all later steps."
            )
        script_text = include and self._dialect.format_script(settings, include, body)
        if not (path and is_plain) and find_credentials(script_text or script):
            reason = "its SQL has a password. Pass the password as a parameter"
            entry = build_failing_entry(definition.name, reason, script_text or script)
            return entry._replace(comments=[*([] if file else comments[:1]), *entry.comments])
        return ProcessEntry(definition, comments, path if is_plain else None, script_text)

    def _choose_name(self, contents: Sequence[SerialStatement], first: SerialStatement) -> str:
        targets = self.find_targets(contents)
        names = targets.called_names or targets.written_names
        if first.is_guard or not names:
            return f"{'check' if first.is_guard else 'step'} at line {first.location.line}"
        return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


def _find_whole_file(program: GroupedProgram, group: StatementGroup) -> Path | None:
    """Return the included file that consists of the statements of `group`, if there is one."""
    statements = program.statements[group.first : group.last + 1]
    if (part := statements[0].file_part) is None:
        return None
    is_whole = all(
        statement.file_part is part
        and all(v.file == str(part.path) for v in statement.variables if v.type_sql)
        for statement in statements
    )
    return part.path if is_whole else None
