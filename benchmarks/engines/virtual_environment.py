"""A virtual environment that isolates one peer's dependencies."""

import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.errors import EngineError

log = logging.getLogger(__name__)


class VirtualEnvironment:
    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute()
        self.python = self.get_program_path("python")

    def get_program_path(self, name: str) -> Path:
        return self._directory / "bin" / name

    def get_package_version(self, requirement: str) -> str | None:
        """Return the version of the package in `requirement`, or None if it is not installed."""
        if not self.python.exists():
            return None
        package = re.split(r"[^\w-]", requirement)[0]
        script = f"from importlib.metadata import version; print(version({package!r}))"
        result = subprocess.run([self.python, "-Ic", script], capture_output=True, text=True)
        return result.stdout.strip() or None

    def get_python_version(self) -> str:
        return subprocess.check_output([self.python, "--version"], text=True).strip()

    def describe_version(self, requirement: str) -> str:
        return f"{self.get_package_version(requirement)} ({self.get_python_version()})"

    def install_missing(self, python: str, *requirements: str) -> None:
        """Install `requirements`, unless each of their packages is already installed."""
        if all(map(self.get_package_version, requirements)):
            return
        requirement_list = ", ".join(requirements)
        if not shutil.which(python):
            raise EngineError(f"{requirement_list} needs {python}, which is not on the PATH.")
        log.info("Installing %s into %s.", requirement_list, self._directory)
        try:
            if not self.python.exists():
                _run_command(python, "-m", "venv", self._directory)
            _run_command(self.python, "-m", "pip", "install", "--quiet", *requirements)
        except subprocess.CalledProcessError:
            raise EngineError(f"{requirement_list} could not be installed.") from None


def _run_command(*command: str | Path) -> None:
    # Standard output is reserved for the report.
    subprocess.run(command, check=True, stdout=sys.stderr)
