"""Builds and annotates the processes for the steps of a job and the tasks of a package."""

import shlex
from collections.abc import Sequence

from orchestrator.config.credential_patterns import mask_credentials
from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.importer.loads import CHECK_PREFIX
from orchestrator.model.kinds import PackageOptions, ProcessKind
from orchestrator.model.names import MAX_NAME_LENGTH, normalize_name, quote_name_part
from orchestrator.model.process import Definition, RunCondition

#: Leaves room for a suffix that makes the name unique.
_MAX_LABEL_LENGTH = MAX_NAME_LENGTH // 2


def sanitize_name(text: str, default: str) -> str:
    """Return `text` as a valid process name, or `default` if nothing of it remains."""
    printable_text = "".join(c if c.isprintable() else " " for c in mask_credentials(text))
    name = " ".join(printable_text[:_MAX_LABEL_LENGTH].split())
    return name if normalize_name(name).strip(". ") else default


def add_comments(entry: ProcessEntry, *comments: str) -> ProcessEntry:
    return entry._replace(comments=(*entry.comments, *map(mask_credentials, comments)))


def update_definition(entry: ProcessEntry, **fields: object) -> ProcessEntry:
    return entry._replace(definition=entry.definition._replace(**fields))


def clear_first_run_condition(entries: Sequence[ProcessEntry]) -> list[ProcessEntry]:
    """Return `entries` without `runOn` on the first, whose predecessors were all empty.

    A process with `runOn` and no predecessor would follow every other process.
    """
    if not entries:
        return []
    first_entry = update_definition(entries[0], run_on=RunCondition.SUCCESS)
    if entries[0].definition.run_on is RunCondition.FAILURE:
        comment = "This process is disabled, because it handles the failure of an empty step."
        first_entry = add_comments(update_definition(first_entry, enabled=False), comment)
    return [first_entry, *entries[1:]]


def build_sql_entry(name: str, sql: str, connection: str) -> ProcessEntry:
    """Return a process that commits each statement of `sql`, as Agent and SSIS do."""
    return ProcessEntry(
        Definition(
            name, ProcessKind.SQL, sql.strip(), connection=connection, infer=True, transaction=False
        )
    )


def build_package_entry(
    folder: str, project: str, file_name: str, connection: str, options: PackageOptions
) -> ProcessEntry:
    stem, _, extension = file_name.rpartition(".")
    name = ".".join(map(quote_name_part, (folder, project, stem, extension)))
    return ProcessEntry(
        Definition(
            name,
            ProcessKind.SSIS,
            name,
            is_resource=True,
            connection=connection,
            options=None if options == PackageOptions() else options,
        )
    )


def build_failing_entry(name: str, reason: str, source_text: str = "") -> ProcessEntry:
    """Return a process that fails, for work that a person must convert.

    The process is a barrier, so no later step runs without that work. `reason` completes the
    sentence "This step was not converted, because ...".
    """
    message = mask_credentials(f"This step was not converted, because {reason}.")
    lines = [
        f"printf '%s\\n' {shlex.quote(message)} >&2",
        "exit 1",
        *(f"# {line}".rstrip() for line in mask_credentials(source_text).strip().splitlines()),
    ]
    comment = f"{CHECK_PREFIX}{message} It fails until you replace its <Command>."
    return ProcessEntry(Definition(name, ProcessKind.COMMAND, "\n".join(lines)), (comment,))
