"""The step functions that are copied into each test project.

Marker files in the project directory make a step block or fail.
"""

import os
import time
from pathlib import Path


def append_trace(event, name):
    with Path("execution-trace").open("a") as trace_file:
        trace_file.write(f"{event} {name}\n")


def step(name, seconds: float = 0):
    Path(f"pid-{name}").write_text(str(os.getpid()))
    append_trace("start", name)
    time.sleep(seconds)
    while Path(f"hold-{name}").exists():
        time.sleep(0.01)
    append_trace("end", name)
    if Path(f"fail-{name}").exists():
        raise RuntimeError(f"{name} is broken")
