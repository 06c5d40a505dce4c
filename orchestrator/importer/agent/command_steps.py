"""Converts a CmdExec or PowerShell step to a <Command>."""

import re
import shlex

from orchestrator.config.credential_patterns import find_credentials
from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.importer.agent.job import JobStep
from orchestrator.importer.agent.tokens import list_tokens
from orchestrator.importer.entries import build_failing_entry
from orchestrator.importer.loads import CHECK_PREFIX
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.process import Definition

#: A command line that Windows and /bin/sh split into the same arguments.
_PORTABLE_COMMAND_PATTERN = re.compile(r'(?:[\w \t.,:=/@+-]|"[^"$`\\%\n]*+")++')
_WINDOWS_PROGRAM_PATTERN = re.compile(r'cmd\b|"?\S*?\.(?:exe|bat|cmd|vbs)\b', re.IGNORECASE)
_WINDOWS_PATH_PATTERN = re.compile(r"\b(?:[A-Z]|SQLSERVER):[\\/](?!/)|[\w.\\]\\\w", re.IGNORECASE)
_HOST_COMMENT = (
    f"{CHECK_PREFIX}This command now runs on the handler's machine and as its user, not on the "
    "database server. It is a barrier until you declare its <Inputs> and <Outputs>."
)


def convert_cmdexec_step(step: JobStep, name: str) -> ProcessEntry:
    command = step.command.strip()
    is_portable = bool(
        _PORTABLE_COMMAND_PATTERN.fullmatch(command)
        and not _WINDOWS_PROGRAM_PATTERN.match(command)
        and not _WINDOWS_PATH_PATTERN.search(command)
    )
    if success_code := step.cmdexec_success_code:
        command = f'exit_code=0\n{command} || exit_code=$?\ntest "$exit_code" -eq {success_code}'
    return _build_command_entry(step, name, command, is_portable=is_portable)


def convert_powershell_step(step: JobStep, name: str) -> ProcessEntry:
    command = f"pwsh -NoProfile -NonInteractive -Command {shlex.quote(step.command.strip())}"
    is_portable = not _WINDOWS_PATH_PATTERN.search(step.command)
    return _build_command_entry(step, name, command, is_portable=is_portable)


def _build_command_entry(
    step: JobStep, name: str, command: str, *, is_portable: bool
) -> ProcessEntry:
    if find_credentials(step.command):
        reason = "its command has a password. Pass the password as a parameter"
    elif tokens := list_tokens(step.command):
        reason = f"its command has Agent tokens: {', '.join(tokens)}"
    elif not is_portable:
        reason = "its command has Windows paths, programs or syntax, and would run under /bin/sh"
    else:
        return ProcessEntry(Definition(name, ProcessKind.COMMAND, command), (_HOST_COMMENT,))
    return build_failing_entry(name, reason, step.command)
