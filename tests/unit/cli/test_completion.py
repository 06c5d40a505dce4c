"""Shell completion."""

import os
import subprocess

import pytest
from typer.main import get_group

from orchestrator.cli.completion import SCRIPTS, list_completions
from orchestrator.cli.main import app
from tests.support.project import COMMAND

PROGRAM = get_group(app)
PROCESSES = """
<Processes group="nightly" tags="raw, hourly">
  <Process name="load orders"><After><Process name="load nothing"/></After></Process>
  <Sequence name="steps" group="weekly"><Process name="[dbo].[Sum]"/></Sequence>
</Processes>
"""


@pytest.fixture(autouse=True)
def write_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_PROJECT", str(tmp_path))
    (tmp_path / "processes").mkdir()
    (tmp_path / "processes/all.xml").write_text(PROCESSES)
    (tmp_path / "processes/malformed.xml").write_text("<Process")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sta", ["status"]),
        ("property s", ["set"]),
        ("logs --f", ["--follow"]),
        ("logs ", ["[dbo].[Sum]", "load orders"]),
        ("logs --batch 1 --follow 'load ", ["load orders"]),
        ("logs load\\ o", ["load orders"]),
        ("logs x ", []),
        ("watermark clear l", ["load orders"]),
        ("status --group ", ["nightly", "weekly"]),
        ("status --group=w", ["--group=weekly"]),
        ("submit-batch --select tag:", ["tag:hourly", "tag:raw"]),
        ("graph --format m", ["mermaid"]),
        ("health w", ["worker"]),
        ("configure pro", []),
        ("unknown ", []),
    ],
)
def test_the_last_word_is_completed(line, expected):
    assert list_completions(PROGRAM, "zsh", f"orchestrator {line}") == expected


@pytest.mark.parametrize(
    ("line", "word", "expected"),
    [
        ("logs \\[", "\\[", r"\[dbo\].\[Sum\]"),
        ('logs "load o', "load o", "load orders"),
        ("plan --select tag:r", "r", "raw"),
    ],
)
def test_bash_gets_the_quoted_replacement_of_its_own_word(line, word, expected):
    assert list_completions(PROGRAM, "bash", f"orchestrator {line}", word) == [expected]


def test_the_bash_script_completes_a_process_without_creating_a_store(tmp_path):
    script = SCRIPTS["bash"] + (
        'COMP_LINE="orchestrator logs lo"; COMP_POINT=20; _orchestrator orchestrator lo; '
        'echo "${COMPREPLY[@]}"'
    )
    environment = os.environ | {"PATH": f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"}

    output = subprocess.check_output(["bash", "-c", script], env=environment, text=True)

    assert output == "load\\ orders\n"
    assert not (tmp_path / ".orchestrator").exists()
