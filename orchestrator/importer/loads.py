"""The result of importing a source, and the error for a source that cannot be imported."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.model.errors import Diagnostic, InvalidConfigurationError, SourceLocation

MAX_SOURCE_BYTES = 20 * 10**6
#: Starts a comment that a person must read before the first batch.
CHECK_PREFIX = "CHECK: "


class ImportedLoad(NamedTuple):
    """A serial load. The caller makes the names of its processes unique, and sets their group."""

    #: The name for the <Sequence>.
    name: str
    #: The processes, in the order in which they run today.
    entries: Sequence[ProcessEntry]
    #: The comments for the top of the process file.
    comments: Sequence[str] = ()


def build_source_error(location: SourceLocation, cause: str) -> InvalidConfigurationError:
    return InvalidConfigurationError([Diagnostic(location, cause)])


def check_source_size(path: Path) -> None:
    if path.is_file() and path.stat().st_size > MAX_SOURCE_BYTES:
        cause = f"The file is larger than {MAX_SOURCE_BYTES // 10**6} MB. Import it in parts."
        raise build_source_error(SourceLocation(str(path)), cause)
