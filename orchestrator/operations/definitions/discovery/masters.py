"""Replaces each master procedure, driver script and SSIS package with its sequence of steps."""

import html
import re
from collections import Counter
from contextlib import suppress

from orchestrator.config.files import read_sql_text
from orchestrator.importer.loads import ImportedLoad, check_source_size
from orchestrator.inference.process_analyzer import ProcessAnalyzer
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import collapse_whitespace, format_names
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition
from orchestrator.operations.definitions.discovery.candidates import (
    Discovery,
    Omission,
    OmissionReason,
    ProcessCandidate,
)
from orchestrator.operations.definitions.import_load import LoadImporter

_PACKAGE_NAME_PATTERN = re.compile(r"""(?<=["<>\\/])[^"<>\\/]+\.dtsx""")
#: The SQL of a task, or the text of an element, such as a component's property or a variable.
_SQL_PATTERN = re.compile(
    r"""(?<=:SqlStatementSource=")[^"]+|(?<=>)(?=[^<]*?\b(?i:exec|execute)\b)[^<]+"""
)


def import_masters(discovery: Discovery, analyzer: ProcessAnalyzer) -> None:
    """Omit the procedures that other candidates call, and set `load` on each master.

    A master includes files, or calls several procedures that no other remaining candidate calls.
    A procedure with several callers is a helper, such as one that writes a log.
    """
    connection = discovery.connection
    analyzer.add_definition_scripts(connection, discovery.definition_scripts)
    _omit_package_steps(discovery, analyzer)
    callees = _omit_called_procedures(discovery)
    caller_counts = Counter(
        key for candidate in discovery.candidates for key in callees[id(candidate)]
    )
    importer = LoadImporter(analyzer.project, analyzer, discovery.group)
    for candidate in discovery.candidates:
        step_count = sum(caller_counts[key] == 1 for key in callees[id(candidate)])
        if candidate.has_includes or step_count > 1:
            candidate.load = _import_master(importer, candidate, connection)
    for path in discovery.packages:
        try:
            discovery.package_loads.append(importer.import_file(path, connection))
        except InvalidInputError as error:
            name = analyzer.project.format_path(path)
            discovery.omissions.append(Omission(name, OmissionReason.UNREADABLE, str(error)))
    other_names = [c.definition.name for c in discovery.candidates if not c.load]
    if other_names and len(other_names) < len(discovery.candidates):
        discovery.notes.append(
            f"No master runs these processes. Remove any that is not part of the load: "
            f"{format_names(other_names, 50)}."
        )


def _omit_package_steps(discovery: Discovery, analyzer: ProcessAnalyzer) -> None:
    """Omit each package and procedure that another package names, since it would run twice."""
    package_names: set[str] = set()
    scripts: set[str] = set()
    for path in discovery.packages:
        # The import reports a package that cannot be read.
        with suppress(InvalidInputError):
            check_source_size(path)
            text = read_sql_text(path, path.name, "utf-8")
            names = set(_PACKAGE_NAME_PATTERN.findall(text.casefold()))
            package_names |= names - {path.name.casefold()}
            scripts.update(map(html.unescape, _SQL_PATTERN.findall(text)))
    child_paths = {path for path in discovery.packages if path.name.casefold() in package_names}
    discovery.packages = [path for path in discovery.packages if path not in child_paths]
    discovery.omissions += (
        Omission(analyzer.project.format_path(path), OmissionReason.CALLED)
        for path in sorted(child_paths)
    )
    called_keys: set[str] = set()
    for script in scripts:
        body = script.replace("?", "@parameter")
        definition = Definition("", ProcessKind.SQL, body, connection=discovery.connection)
        if access := analyzer.analyze_process(definition).access:
            called_keys.update(map(normalize_name, access.reads))
    discovery.omit_called(lambda c: not c.path and normalize_name(c.definition.body) in called_keys)


def _omit_called_procedures(discovery: Discovery) -> dict[int, set[str]]:
    """Omit each procedure that another candidate calls, since it would run twice.

    Return the keys of the procedures that each candidate calls, by the candidate's identity.
    """
    procedures = {normalize_name(c.definition.body): c for c in discovery.candidates if not c.path}
    callees = {
        id(candidate): {
            key
            for key in map(normalize_name, candidate.access.reads)
            if procedures.get(key, candidate) is not candidate
        }
        for candidate in discovery.candidates
    }
    # Procedures that only call each other are kept, since no other process would run them.
    called = {
        id(procedures[key])
        for caller in discovery.candidates
        for key in callees[id(caller)]
        if caller.path or normalize_name(caller.definition.body) not in callees[id(procedures[key])]
    }
    discovery.omit_called(lambda candidate: id(candidate) in called)
    return callees


def _import_master(
    importer: LoadImporter, candidate: ProcessCandidate, connection: str
) -> ImportedLoad | None:
    """Return the steps of `candidate`, or None if it must run as one process."""
    try:
        if candidate.path:
            load = importer.import_file(candidate.path, connection)
        else:
            load = importer.import_procedure(connection, candidate.definition.body)
    except InvalidInputError as error:
        candidate.review_notes.append(f"It stays whole: {collapse_whitespace(error)}")
        return None
    if len(load.entries) < 2:
        candidate.review_notes += (
            c for entry in load.entries for c in entry.comments if "whole" in c
        )
        return None
    return load
