"""Describes the hardware and server versions on which a measurement depends."""

import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path

import psutil

from benchmarks.errors import EngineError
from tests.support.servers import find_program


def describe_machine() -> dict[str, str | float | None]:
    return {
        "processor": _get_processor_name(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        # Every store is in this directory, and on tmpfs a durable commit costs nothing.
        "file_system": _get_file_system_type(Path(tempfile.gettempdir()).resolve()),
        "load_at_start": round(os.getloadavg()[0], 2),
    }


def get_postgresql_version() -> str:
    return f"PostgreSQL {_get_program_version('initdb')}"


def get_redis_version() -> str:
    return f"Redis {_get_program_version('redis-server', 'valkey-server')}"


def _get_program_version(*program_names: str) -> str:
    try:
        program = find_program(*program_names)
    except RuntimeError as error:
        raise EngineError(str(error)) from None
    banner = subprocess.check_output([program, "--version"], text=True)
    return match[0] if (match := re.search(r"\d+(\.\d+)+", banner)) else banner.strip()


def _get_processor_name() -> str:
    # On Linux, `platform` reports only the architecture.
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()


def _get_file_system_type(directory: Path) -> str | None:
    types = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((types[path] for path in (directory, *directory.parents) if path in types), None)
