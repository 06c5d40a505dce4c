"""The repository's directory, and a helper that writes files."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def write_file(path, content):
    """Write the text or bytes `content` to `path`, creating its directory. Return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
