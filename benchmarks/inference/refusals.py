"""Counts the files of a code base that `configure` would refuse without a declaration."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from orchestrator.config.files import read_sql_text
from orchestrator.config.script_files import list_script_files
from orchestrator.databases.client_scripts import expand_script
from orchestrator.databases.script_reader import Expansion
from orchestrator.inference import DefaultDatabase, SummaryCache, analyze_object, analyze_script
from orchestrator.inference.definition_catalog import DefinitionCatalog
from orchestrator.inference.parsing.parser import DYNAMIC_SQL
from orchestrator.model.errors import InvalidInputError


def print_refusals(dialect: str, directory: Path, database: str | None) -> None:
    """Analyze each file with `directory` as its definitions, and print the refused ones."""
    texts, errors = {}, {}
    for path in list_script_files(directory):
        encoding = _detect_encoding(path)
        if text := read_sql_text(path, str(path), encoding).rstrip():
            try:
                texts[str(path)] = expand_script(Expansion(encoding), text, path, 1, dialect)
            except InvalidInputError as error:
                texts[str(path)], errors[str(path)] = text, str(error)
    catalog = DefinitionCatalog(texts, dialect, SummaryCache(), DefaultDatabase(database))
    counts: Counter[str] = Counter()
    for label, text in texts.items():
        reasons = [errors[label]] if label in errors else _list_reasons(label, text, catalog)
        outcome = "dynamic" if DYNAMIC_SQL in reasons else "refused" if reasons else "accepted"
        counts[outcome] += 1
        if outcome == "refused":
            print(f"{label}: {reasons[0]}")
    print(", ".join(f"{counts[key]} {key}" for key in ("accepted", "refused", "dynamic")))


def _detect_encoding(path: Path) -> str:
    with suppress(InvalidInputError):
        read_sql_text(path, str(path), "utf-8")
        return "utf-8"
    return "cp1252"


def _list_reasons(label: str, text: str, catalog: DefinitionCatalog) -> list[str]:
    """Return why the script `text`, or a routine or view that it creates, is unresolved."""
    accesses = [
        analyze_script(text, catalog),
        *(analyze_object(entry.name, catalog) for entry in catalog.list_objects_by_label(label)),
    ]
    return [statement.reason for access in accesses for statement in access.unresolved_statements]
