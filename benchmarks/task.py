"""The function that every node runs, on every engine."""

import json
import time

#: Relative to the working directory, which is the run's workspace.
TRACE_FILE = "trace.jsonl"


def run_node(name: str, seconds: float = 0) -> None:
    # The monotonic clock is shared by all processes on a machine, and never steps back.
    start = time.monotonic()
    if seconds:
        time.sleep(seconds)
    line = json.dumps([name, start, time.monotonic()]) + "\n"
    # A single appending write keeps lines intact. Importing pathlib would add to the measured time.
    with open(TRACE_FILE, "ab", buffering=0) as trace:  # noqa: PTH123
        trace.write(line.encode())
