"""Names an imported sequence and its processes, so that they conflict with nothing in a project."""

from orchestrator.config.process_files.loader import read_process_files
from orchestrator.config.project import PROCESS_DIRECTORY, Project
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition


def choose_sequence_name(project: Project, name: str, group: str) -> tuple[str, list[str]]:
    """Return the name for the sequence `name` in `group`, and the process names that are in use.

    An existing sequence of that name and group is an earlier import, which the new one replaces.
    """
    directory = project.root / PROCESS_DIRECTORY
    files = read_process_files(project, [directory] if directory.is_dir() else [])
    definitions = [declaration.definition for declaration in files.declarations.values()]
    groups = {normalize_name(d.group) for d in definitions if _is_member(d, name)}
    if groups - {normalize_name(group)}:
        name = f"{name} ({group})"
    return name, [d.name for d in definitions if not _is_member(d, name)]


def _is_member(definition: Definition, sequence: str) -> bool:
    return normalize_name(definition.sequence or "") == normalize_name(sequence)
