"""A wall clock that a test can step for the programs that it starts, through libfaketime."""

import os
from pathlib import Path

DAY_SECONDS = 86_400
# libfaketime shifts the monotonic deadline that `time.sleep` passes to clock_nanosleep.
_SITECUSTOMIZE = """
import select, time
time.sleep = lambda seconds: select.select([], [], [], seconds) and None
"""


class SteppedClock:
    """A wall clock with an adjustable offset, for subprocesses.

    It applies to each program that is started with the variables in `self.environment`,
    and to that program's SQLite store.
    """

    def __init__(self, directory):
        libraries = sorted(Path("/usr").glob("lib*/*/faketime/libfaketimeMT.so.1"))
        if not libraries:
            raise RuntimeError("libfaketime is not installed. `make test` installs it.")
        self._path = directory / "clock-offset"
        self.set_offset(0)
        (directory / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        self.environment = {
            "PYTHONPATH": os.pathsep.join(filter(None, (str(directory), os.getenv("PYTHONPATH")))),
            "LD_PRELOAD": str(libraries[0]),
            "FAKETIME_TIMESTAMP_FILE": str(self._path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }

    def set_offset(self, seconds):
        new_path = self._path.with_suffix(".new")
        new_path.write_text(f"{seconds:+d}\n")
        new_path.replace(self._path)
