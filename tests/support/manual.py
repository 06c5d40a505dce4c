"""Parses the pages of the manual, and runs their examples.

The sentence before a code block gives its instruction: "Save this as `FILE`:" or "Run this in
`FILE`:". In a `console` block, a line that starts with `$` is a command, and the lines after it
must occur in the command's output, in order. `…` matches any text.
"""

import os
import re
import shlex
import sqlite3
import subprocess
from contextlib import closing
from typing import NamedTuple

from tests.support.paths import REPOSITORY_ROOT
from tests.support.project import COMMAND

DOCS = REPOSITORY_ROOT / "docs"
PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    *sorted(DOCS.rglob("*.md")),
]

_CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
_INSTRUCTION = re.compile(r"(Save this as|Run this in) `([^`]+)`:$")


class CodeBlock(NamedTuple):
    section: str
    #: The prose since the previous code block, joined into one line.
    preceding_text: str
    language: str
    text: str


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return _CODE_BLOCK.sub("", page.read_text())


def list_headings(page):
    return _HEADING.findall(read_prose(page))


def list_code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", read_prose(page))]


def list_code_blocks(page, language=None, section=None):
    """Return the code blocks of `page`, optionally only those of one language or section."""
    blocks, heading = [], None
    parts = _CODE_BLOCK.split(page.read_text())
    for prose, block_language, text in zip(parts[:-1:3], parts[1::3], parts[2::3], strict=True):
        heading = [heading, *_HEADING.findall(prose)][-1]
        blocks.append(CodeBlock(heading, " ".join(prose.split()), block_language, text))
    return [
        block
        for block in blocks
        if language in (None, block.language) and section in (None, block.section)
    ]


class ExampleRunner:
    """Runs the code blocks of one page, in order, in the directory of a `ProjectFixture`."""

    def __init__(self, project, page):
        self._project = project
        # T-SQL blocks need Microsoft SQL Server.
        self.pending_blocks = [
            block for block in list_code_blocks(page) if block.language != "tsql"
        ]
        project.environment["PATH"] = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
        project.environment.pop("ORCHESTRATOR_PROJECT")

    def run_section(self, section, *, failing_command=None):
        """Run the remaining blocks of `section`. Only `failing_command` may exit with 1."""
        self.run_next_block(section, failing_command=failing_command)
        while self.pending_blocks and self.pending_blocks[0].section == section:
            self.run_next_block(section, failing_command=failing_command)

    def run_next_block(self, section, *, failing_command=None):
        block = self.pending_blocks.pop(0)
        assert block.section == section
        if block.language != "console":
            self._apply_instruction(block)
            return
        for step in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
            command_line, *expected_lines = step.splitlines()
            exit_code = int(command_line == failing_command)
            _check_output(self._run_command(command_line, exit_code), expected_lines)

    def _apply_instruction(self, block):
        instruction = _INSTRUCTION.search(block.preceding_text)
        assert instruction, f"The page has no instruction for this block:\n{block.text}"
        verb, file_name = instruction.groups()
        if verb == "Save this as":
            self._project.write_file(file_name, block.text)
        else:
            with closing(sqlite3.connect(self._project.root / file_name)) as database:
                database.executescript(block.text)

    def _run_command(self, command_line, exit_code):
        program, *arguments = shlex.split(command_line)
        if program == "orchestrator" and ">" not in arguments:
            return self._project.run(*arguments, exit_code=exit_code).output
        result = subprocess.run(
            command_line,
            shell=True,
            cwd=self._project.root,
            env=self._project.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        output = result.stdout + result.stderr
        assert result.returncode == exit_code, output
        return output


def _check_output(output, expected_lines):
    lines = iter(output.splitlines())
    for expected in expected_lines:
        pattern = ".*".join(re.escape(part.strip()) for part in expected.split("…"))
        assert any(re.search(pattern, line) for line in lines), f"No {expected!r} in:\n{output}"
