"""Digests of the project's Python files that a batch runs, for detecting a deployment."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrator.config.files import compute_fingerprint
from orchestrator.model.kinds import get_kind_traits
from orchestrator.model.process import Definition

_SCRIPT_NAME_PATTERN = re.compile(r"(?<![\w./-])[\w./-]+\.py\b")
_MODULE_OPTION_PATTERN = re.compile(r"""\s-[A-Za-ln-z]*m\s*["']?([A-Za-z_][\w.]*)""")


def get_source_digests(root: Path, definitions: Iterable[Definition]) -> dict[str, str]:
    """Return digests, by path from `root`, of the files that `definitions` name or import."""
    bodies = {(d.kind, d.body) for d in definitions if d.traits.runs_project_code}
    pending = [entry for kind, body in bodies for entry in _find_entry_files(root, kind, body)]
    digests: dict[str, str] = {}
    while pending:
        path, import_root = pending.pop()
        name = path.relative_to(root).as_posix()
        if name not in digests and (digest := get_file_digest(path)):
            digests[name] = digest
            pending += (
                (imported, import_root) for imported in _list_imports(path, import_root, digest)
            )
    return digests


def find_function(module: ast.Module, name: str) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """Return the last top-level definition of the function `name` in `module`, or None."""
    for node in reversed(module.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
            return node
    return None


def get_file_digest(path: Path) -> str | None:
    """Return the digest of `path`, or None if it cannot be read."""
    try:
        status = path.stat()
        return _hash_file(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError:
        return None


@lru_cache(maxsize=10_000)
def _hash_file(path: Path, _version: object) -> str:
    return compute_fingerprint(path.read_bytes())[:16]


def _find_entry_files(root: Path, kind: str, body: str) -> Iterator[tuple[Path, Path]]:
    """Yield each Python file that `body` may run, with the file's import root directory."""
    if get_kind_traits(kind).calls_function:
        module = body.partition(":")[0].split(".")
        yield from ((path, root) for path in _get_module_files(root, module))
    else:
        for name in map(Path, _SCRIPT_NAME_PATTERN.findall(body)):
            if not name.is_absolute() and ".." not in name.parts:
                yield root / name, (root / name).parent
        for module_name in _MODULE_OPTION_PATTERN.findall(body):
            module = [*module_name.split("."), "__main__"]
            yield from ((path, root) for path in _get_module_files(root, module))


@lru_cache(maxsize=10_000)
def _list_imports(path: Path, import_root: Path, _digest: str) -> set[Path]:
    return set(_find_imports(path, import_root))


def _find_imports(path: Path, import_root: Path) -> Iterator[Path]:
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _get_module_files(import_root, alias.name.split("."))
            elif isinstance(node, ast.ImportFrom):
                package = path.relative_to(import_root).parts[: -node.level] if node.level else ()
                module = [*package, *(node.module.split(".") if node.module else ())]
                for alias in node.names:
                    yield from _get_module_files(import_root, [*module, alias.name])


def _get_module_files(directory: Path, module: Iterable[str]) -> Iterator[Path]:
    """Yield the files that importing `module` may run. They need not exist."""
    for part in module:
        yield directory / f"{part}.py"
        yield (directory := directory / part) / "__init__.py"
