"""Lists the files that the file pattern of a <WaitFor> or a <Load> matches."""

import glob
import os
import stat
from contextlib import suppress
from typing import NamedTuple

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.file_patterns import expand_file_pattern
from workers.context import ExecutionContext


class FileListing(NamedTuple):
    #: The pattern with its placeholders replaced, for messages.
    display_text: str
    #: By path, in sorted order. A path is relative to the project directory, unless the pattern
    #: is absolute.
    statuses: dict[str, os.stat_result]


def list_matching_files(context: ExecutionContext, pattern: str, element: str) -> FileListing:
    """Return the regular files that `pattern` matches, with the parameters of `context`.

    Raise ProcessFailed, naming the XML element `element`, if `pattern` cannot be expanded. Raise
    OSError if the status of an existing file cannot be read.
    """
    try:
        expanded = expand_file_pattern(pattern, context.parameters)
    except InvalidInputError as error:
        raise ProcessFailed(f"<{element}> {error}") from None
    root, statuses = context.project.root, {}
    for name in sorted(glob.iglob(expanded.glob, root_dir=root, recursive=True)):  # noqa: PTH207
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := (root / name).stat()).st_mode):
                statuses[name] = status
    return FileListing(expanded.display_text, statuses)
