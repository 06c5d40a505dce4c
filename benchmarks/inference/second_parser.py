"""Derives a ground truth for T-SQL from SQLFluff's parse trees, without running the SQL.

SQLFluff shares no code with sqlglot or with this project. The input must be a database project in
which every name is schema-qualified and each object has its own file.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sqlfluff.core import FluffConfig, Linter
from sqlfluff.core.parser import BaseSegment

from benchmarks.inference.corpus import read_texts
from benchmarks.inference.score import INDEX, READ, WRITE, InferenceCase, ObservedAccess
from orchestrator.inference import FileCatalog, SummaryCache, analyze_object

_MODULE_DIRECTORIES = ("Stored Procedures", "Views", "Functions")
_CREATE_PATTERN = re.compile(
    r"^\s*CREATE\s+(?:PROC\w*|VIEW|FUNCTION|TABLE|SEQUENCE)\s+(\[.*?\]\.\[.*?\]|[\w.\[\]]+)",
    re.IGNORECASE | re.MULTILINE,
)
_HISTORY_TABLE_PATTERN = re.compile(r"HISTORY_TABLE\s*=\s*([^,)]+)")
_DYNAMIC_SQL_PATTERN = re.compile(r"\bEXEC(UTE)?\s*\(|sp_executesql", re.IGNORECASE)
_REFERENCES = ("table_reference", "object_reference", "function_name", "sequence_reference")
_CHANGES_ROWS = ("update_statement", "delete_statement", "merge_statement")
_WRITES = (
    *_CHANGES_ROWS,
    *("insert_statement", "output_clause", "into_table_clause", "truncate_table"),
    *("alter_table_statement", "drop_table_statement", "create_table_statement"),
    *("alter_sequence_statement", "drop_procedure_statement", "drop_function_statement"),
)


class ParsedModule(NamedTuple):
    #: None if SQLFluff cannot parse it.
    accesses: set[tuple[str, str]] | None
    is_dynamic: bool


def build_cases(directory: Path) -> dict[str, list[InferenceCase]]:
    texts = {
        path: text
        for path, text in read_texts(directory, ["*/*/*.sql"]).items()
        if Path(path).parent.name in (*_MODULE_DIRECTORIES, "Tables", "Sequences")
    }
    names = {
        path: _normalize_name(match[1])
        for path, text in texts.items()
        if (match := _CREATE_PATTERN.search(text))
    }
    histories = {
        name: _normalize_name(match[1])
        for path, name in names.items()
        if (match := _HISTORY_TABLE_PATTERN.search(texts[path]))
    }
    linter = Linter(FluffConfig(overrides={"dialect": "tsql", "templater": "raw"}))
    modules = {}
    for path, name in names.items():
        if Path(path).parent.name in _MODULE_DIRECTORIES:
            parsed = linter.parse_string(texts[path])
            accesses = None if parsed.violations else set(_iterate_accesses(parsed.tree, histories))
            modules[name] = ParsedModule(accesses, bool(_DYNAMIC_SQL_PATTERN.search(texts[path])))
            if accesses is None:
                print(f"SQLFluff cannot parse: {name}")
    catalog = FileCatalog(texts, "tsql", SummaryCache())
    cases = []
    for name in modules:
        ground_truth, is_dynamic = _collect_transitive_accesses(
            name, modules, {schema.split(".")[0] for schema in names.values()}
        )
        cases.append(
            InferenceCase(name, analyze_object(name, catalog), ground_truth, is_dynamic, {name})
        )
    return {"files only": cases}


def _normalize_name(name: str) -> str:
    return re.sub(r"[\[\]]", "", name).strip().lower()


def _iterate_accesses(tree: BaseSegment, histories: dict[str, str]) -> Iterator[tuple[str, str]]:
    stack = [tree]
    while stack:
        parent = stack.pop()
        stack += parent.segments
        references = [child for child in parent.segments if child.get_type() in _REFERENCES]
        for index, reference in enumerate(references):
            name, kind = _normalize_name(reference.raw), parent.get_type()
            if kind in _WRITES and not index:
                name = _get_aliases(parent).get(name, name) if kind in _CHANGES_ROWS else name
                yield name, WRITE
                if kind in _CHANGES_ROWS and name in histories:
                    yield histories[name], WRITE
            else:
                yield name, INDEX if "index" in kind else READ


def _get_aliases(statement: BaseSegment) -> dict[str, str]:
    return {
        _normalize_name(alias.raw.split()[-1]): _normalize_name(table.raw)
        for item in statement.recursive_crawl("from_expression_element")
        if (alias := item.get_child("alias_expression"))
        and (table := item.get_child("table_expression"))
    }


def _collect_transitive_accesses(
    start: str, modules: dict[str, ParsedModule], schemas: set[str]
) -> tuple[list[ObservedAccess] | None, bool]:
    reachable_names, ground_truth = [start], []
    for module in reachable_names:
        for name, role in modules[module].accesses or ():
            if name != start and "." in name and name.split(".")[0] in schemas:
                ground_truth.append(ObservedAccess(name, (role,)))
            if name in modules and role == READ and name not in reachable_names:
                reachable_names.append(name)
    is_fully_parsed = all(modules[name].accesses is not None for name in reachable_names)
    is_dynamic = any(modules[name].is_dynamic for name in reachable_names)
    return ground_truth if is_fully_parsed else None, is_dynamic
