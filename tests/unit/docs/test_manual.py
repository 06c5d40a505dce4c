"""Checks that the links, commands and examples in the manual are valid, without running them."""

import re
import tomllib
from importlib.metadata import distributions

import pytest
import typer.main

from orchestrator.cli.main import app
from orchestrator.config.process_files.loader import read_process_text
from orchestrator.config.project import Project
from tests.support.manual import (
    DOCS,
    PAGES,
    list_code_blocks,
    list_code_spans,
    list_headings,
    read_prose,
)
from tests.support.paths import REPOSITORY_ROOT

PROGRAM = typer.main.get_command(app)

#: The connections that a page assumes, for the pages that need more than `warehouse`.
CONNECTIONS = {
    "procedures.md": ("MyDb",),
    "ssis.md": ("ssis",),
    "transfers.md": ("warehouse", "crm"),
    "README.md": ("warehouse", "crm"),
    "targets.md": ("warehouse", "eu1"),
}


def get_page_name(page):
    return page.relative_to(REPOSITORY_ROOT).as_posix()


def parametrize_pages(predicate):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if predicate(page)], ids=get_page_name
    )


def list_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page)) if "://" not in link]


def list_anchors(page):
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in list_headings(page)}


def list_command_lines(page):
    """Return the command lines in the code blocks and code spans of `page`.

    Each is the text after `orchestrator`, or a span that starts with a command name and
    contains an option.
    """
    lines = [line for block in list_code_blocks(page) for line in block.text.splitlines()]
    command_pattern = r"(?:^\s*|\$ |&& |compose exec \w+ )orchestrator +([a-z-][^#&>]*)"
    command_lines = [
        line for text in lines + list_code_spans(page) for line in re.findall(command_pattern, text)
    ]
    return command_lines + [
        span
        for span in list_code_spans(page)
        if span.split()[0] in PROGRAM.commands and "--" in span
    ]


def resolve_command(line):
    command, words = PROGRAM, line.split()
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        assert words[0] in command.commands, f"orchestrator {line}"
        command = command.commands[words.pop(0)]
    return command


def list_options(command):
    return {"--help", *(option for parameter in command.params for option in parameter.opts)}


def list_command_paths(command=PROGRAM, path=""):
    if not hasattr(command, "commands"):
        return [path.strip()]
    return [
        subpath
        for name, subcommand in command.commands.items()
        for subpath in list_command_paths(subcommand, f"{path} {name}")
    ]


@parametrize_pages(list_links)
def test_links_and_their_anchors_resolve(page):
    broken_links = []
    for link in list_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.is_file() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_the_readme_lists_every_page():
    linked_pages = {
        REPOSITORY_ROOT / link.partition("#")[0]
        for link in list_links(REPOSITORY_ROOT / "README.md")
    }
    assert set(DOCS.rglob("*.md")) - linked_pages == set()


def test_pages_that_the_source_names_exist():
    directories = [
        REPOSITORY_ROOT / directory
        for directory in ("orchestrator", "workers", "deploy", "benchmarks")
    ]
    files = [
        REPOSITORY_ROOT / "docker-compose.yml",
        *(file for directory in directories for file in directory.rglob("*")),
    ]
    texts = (
        file.read_text(errors="replace")
        for file in files
        if file.is_file() and file.suffix != ".pyc"
    )
    referenced_paths = {path for text in texts for path in re.findall(r"\bdocs/[\w/-]+\.md", text)}
    assert referenced_paths
    assert [path for path in referenced_paths if not (REPOSITORY_ROOT / path).is_file()] == []


@parametrize_pages(list_command_lines)
def test_command_lines_name_real_commands_and_options(page):
    for line in list_command_lines(page):
        assert set(re.findall(r"--[\w-]+", line)) <= list_options(resolve_command(line)), line


def test_the_reference_lists_every_command():
    spans = list_code_spans(DOCS / "reference/commands.md")
    for path in list_command_paths():
        assert any(f"{span} ".startswith(f"{path} ") for span in spans), path


@parametrize_pages(lambda page: list_code_blocks(page, "toml") or list_code_blocks(page, "xml"))
def test_settings_and_process_files_load(page, tmp_path, monkeypatch):
    connections = CONNECTIONS.get(page.name, ["warehouse"])
    settings = "".join(
        f'connections.{name}.url = "mssql://sql.invalid/{name}"\n' for name in connections
    )
    (tmp_path / "orchestrator.toml").write_text(settings)
    monkeypatch.delenv("ORCHESTRATOR_ENV", raising=False)
    project = Project.load(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_ENV", "example")
    for example in list_code_blocks(page, "toml"):
        if example.text.startswith("[project."):
            groups = tomllib.loads(example.text)["project"]["entry-points"]
            (plugin,) = distributions(path=[str(REPOSITORY_ROOT / "tests/support/pipeline_plugin")])
            assert groups.keys() == plugin.entry_points.groups
            continue
        (tmp_path / "orchestrator.example.toml").write_text(example.text)
        project = Project.load(tmp_path)
        assert not project.schedule_errors

    for example in list_code_blocks(page, "xml"):
        text = example.text
        if not text.startswith("<Process"):
            text = f'<Process name="part"><Command>true</Command>{text}</Process>'
        loaded = read_process_text(project, get_page_name(page), text)
        assert loaded.diagnostics == []
        assert loaded.declarations
