"""Imports every benchmark, since they use internal modules and mypy does not check them."""

import subprocess
import sys

from benchmarks.workspace import REPOSITORY_ROOT


def test_every_benchmark_can_be_imported():
    paths = [
        *REPOSITORY_ROOT.glob("benchmarks/*.py"),
        REPOSITORY_ROOT / "benchmarks/inference/locks.py",
    ]
    modules = [".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts) for path in paths]

    subprocess.run(
        [sys.executable, "-c", f"import {', '.join(modules)}"], cwd=REPOSITORY_ROOT, check=True
    )
