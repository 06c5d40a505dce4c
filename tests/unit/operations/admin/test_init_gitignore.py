"""`init` in a directory that has a .gitignore."""

import pytest

from orchestrator.operations.admin.scaffold import ignore_secret_files, init_project

ALL_PATTERNS = [".orchestrator/", ".env", ".env.*", "!.env.example"]


@pytest.mark.parametrize(
    ("content", "expected_patterns"),
    [
        (b"build", ALL_PATTERNS),
        (b"# .env\n.envrc\n.env/\n\xe9\n", ALL_PATTERNS),
        (b"/.env\r\n.orchestrator\r\n", [".env.*", "!.env.example"]),
        (b".env.*\n!.env\n", [".orchestrator/"]),
        (b".env\n.orchestrator\n!.env.example\n", [".env.*", "!.env.example"]),
        (b".env\n.orchestrator\n!/.env.ci\n.env.example\n", [".env.*", "!/.env.ci"]),
    ],
)
def test_only_the_missing_patterns_are_appended_once(tmp_path, content, expected_patterns):
    path = tmp_path / ".gitignore"
    path.write_bytes(content)

    assert [ignore_secret_files(tmp_path) for _ in range(2)] == [path, None]

    appended_lines = path.read_bytes().removeprefix(content).decode().split("\n")
    assert appended_lines[0] == ""
    assert [line for line in appended_lines if line[:1] not in "#"] == expected_patterns


def test_the_template_has_every_pattern(tmp_path):
    init_project(tmp_path)

    assert ignore_secret_files(tmp_path) is None
