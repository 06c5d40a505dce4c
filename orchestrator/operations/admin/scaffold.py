"""Creates a project, or the demo, from the files shipped in the package."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.config.process_files.xsd import XSD_FILE, generate_xsd
from orchestrator.config.project import PROCESS_DIRECTORY, SETTINGS_FILE, Project
from orchestrator.config.settings.loader import read_settings
from orchestrator.model.errors import InvalidInputError

DEMO_REPORT = "report.txt"

_TEMPLATE_DIRECTORY = Path(__file__).parents[2] / "templates"
#: Under its real name, the template would apply to this package's own repository.
_RENAMED_FILES = {"gitignore": ".gitignore"}
#: These paths hold secrets.
_SECRET_PATTERNS = (".orchestrator/", ".env", ".env.*")
_EXAMPLE_ENV_FILE = ".env.example"
_DEMO_FILE = f"{PROCESS_DIRECTORY}/demo_warehouse.xml"


def init_project(directory: Path) -> list[Path]:
    """Create a project in `directory`, overwriting no file. Return the files that were written."""
    has_processes = any((directory / PROCESS_DIRECTORY).rglob("*.xml"))
    contents = _read_template("project", PROCESS_DIRECTORY if has_processes else None)
    return _write_missing_files(directory, contents | {XSD_FILE: f"{generate_xsd()}\n".encode()})


def ignore_secret_files(directory: Path) -> Path | None:
    """Add the missing `_SECRET_PATTERNS` to the .gitignore in `directory`. Return it if it changed.

    A pattern that the file negates is not added. Git does not read a symbolic link.
    """
    path = directory / ".gitignore"
    if not path.is_file(follow_symlinks=False):
        return None
    try:
        content = path.read_bytes()
        text = content.decode("utf-8-sig", errors="replace")
        lines = [line.rstrip() for line in text.splitlines()]
        # The pattern `.env/` matches only a directory, so it does not count as `.env`.
        present_patterns = {line.lstrip("!/") for line in lines}
        patterns = [
            pattern
            for pattern in _SECRET_PATTERNS
            if present_patterns.isdisjoint({pattern, pattern.rstrip("/")})
        ]
        if ".env.*" in patterns:
            # The last matching pattern applies, so the file's exceptions must follow `.env.*`.
            patterns += (line for line in lines if line.startswith("!") and ".env." in line)
            if _EXAMPLE_ENV_FILE not in present_patterns:
                patterns.append(f"!{_EXAMPLE_ENV_FILE}")
        if not patterns:
            return None
        separator = "\n" if content.endswith(b"\n") else "\n\n"
        with path.open("a", encoding="utf-8") as file:
            file.write(separator + "\n".join(["# Secrets of orchestrator.", *patterns, ""]))
    except OSError as error:
        raise InvalidInputError(f"Cannot add .env to {path}: {error.strerror}.") from None
    return path


def create_demo(directory: Path) -> Project:
    """Create the demo project in `directory`. An existing demo is kept, with the user's edits."""
    if not (directory / _DEMO_FILE).exists() and directory.is_dir() and any(directory.iterdir()):
        raise InvalidInputError(
            f"{directory} is not empty. Give the demo a new or empty directory."
        )
    _write_missing_files(directory, _read_template("demo"))
    # `Project.load` would apply ORCHESTRATOR_STORE, and the demo must never use a real store.
    root = directory.resolve()
    return Project(root, **read_settings([root / SETTINGS_FILE]))


def _read_template(template: str, excluded_name: str | None = None) -> dict[str, bytes]:
    """Return the contents of the files of `template`, by their path in a project."""
    root, contents = _TEMPLATE_DIRECTORY / template, {}
    for source in sorted(root.rglob("*")):
        path = source.relative_to(root)
        if source.is_file() and not {"__pycache__", excluded_name} & {*path.parts}:
            contents[_RENAMED_FILES.get(path.name, path.as_posix())] = source.read_bytes()
    return contents


def _write_missing_files(directory: Path, contents: Mapping[str, bytes]) -> list[Path]:
    written_paths = []
    for name, data in contents.items():
        target = directory / name
        if target.exists(follow_symlinks=False):
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
        except OSError as error:
            # A truncated file would be kept by the next attempt, which overwrites nothing.
            with suppress(OSError):
                target.unlink()
            raise InvalidInputError(f"Cannot write {target}: {error.strerror}.") from None
        written_paths.append(target)
    return written_paths
