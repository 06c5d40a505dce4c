"""Describes the files and procedures that `discover` has omitted."""

import json
import os
from collections.abc import Iterator, Sequence

from orchestrator.config.project import SETTINGS_FILE
from orchestrator.model.formatting import collapse_whitespace, format_names
from orchestrator.operations.definitions.discovery.candidates import Omission, OmissionReason

_MAX_LISTED_NAME_COUNT = 50
#: Each completes the phrase "Omitted, because".
_CLAUSES = {
    OmissionReason.UNREADABLE: "they could not be read",
    OmissionReason.DEFINITION: "they only define objects, and must be deployed before a batch",
    OmissionReason.DEPLOYMENT: "they are part of a deployment",
    OmissionReason.DROP: "they drop objects that they do not rebuild",
    OmissionReason.NO_EFFECT: "they change no table",
    OmissionReason.EXISTING_TABLE: "they are queries that are named after an existing table",
    OmissionReason.CALLED: "other processes run them",
}


def format_omissions(omissions: Sequence[Omission]) -> Iterator[str]:
    """Yield a sentence for each reason in `omissions`. Every unreadable file is listed."""
    for reason, clause in _CLAUSES.items():
        if not (matches := [omission for omission in omissions if omission.reason is reason]):
            continue
        if reason is OmissionReason.UNREADABLE:
            causes = (collapse_whitespace(omission.cause) for omission in matches)
            yield "\n".join((f"Omitted, because {clause}:", *causes))
        else:
            names = format_names([omission.name for omission in matches], _MAX_LISTED_NAME_COUNT)
            yield f"Omitted, because {clause}: {names}."


def find_definitions_directory(omissions: Sequence[Omission]) -> str | None:
    """Return the directory that has all the omitted definitions, or None if there are none."""
    paths = [o.name for o in omissions if o.reason is OmissionReason.DEFINITION]
    return (os.path.commonpath(map(os.path.dirname, paths)) or ".") if paths else None


def format_definitions_hint(connection: str, directory: str) -> str:
    return (
        f"To infer dependencies without the server, put this under [connections.{connection}] in "
        f"{SETTINGS_FILE}:\ndefinitions = {json.dumps(directory, ensure_ascii=False)}"
    )
