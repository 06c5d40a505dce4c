"""Checks that the messages and paths that the manual quotes exist in the source."""

import ast
import re

from tests.support.manual import DOCS, list_code_spans, read_prose
from tests.support.paths import REPOSITORY_ROOT


def list_string_literals():
    """Return the product's string literals, with `…` for each field of an f-string."""
    literals = []
    for path in (
        *REPOSITORY_ROOT.glob("orchestrator/**/*.py"),
        *REPOSITORY_ROOT.glob("workers/**/*.py"),
    ):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Constant(str(text)):
                    literals.append(text)
                case ast.JoinedStr(parts):
                    texts = (
                        part.value if isinstance(part, ast.Constant) else "…" for part in parts
                    )
                    literals.append("".join(texts).replace("'…'", "…"))
    return literals


def test_the_messages_on_the_troubleshooting_page_exist():
    messages = re.findall(r'^\| "([^"]+)"', read_prose(DOCS / "troubleshooting.md"), re.MULTILINE)
    source_text = "\n".join(list_string_literals())

    assert messages
    assert [message for message in messages if message not in source_text] == []


def test_the_paths_on_the_contributing_page_exist():
    spans = list_code_spans(DOCS / "contributing.md")
    pattern = r"\b(?:orchestrator|workers|tests|scripts)/[\w./]+"
    paths = [path for span in spans for path in re.findall(pattern, span) if "NAME" not in path]

    assert paths
    assert [path for path in paths if not (REPOSITORY_ROOT / path).exists()] == []
