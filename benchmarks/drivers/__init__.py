"""The program that each peer's user would write. For a graph: `python -m DRIVER HANDLER_COUNT`.

Each runs in its peer's virtual environment, which has none of this project's dependencies.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.graph import WorkloadGraph

#: Relative to the working directory, so that the processes that a peer starts can find it.
GRAPH_FILE = Path("graph.json")
#: The environment variable that describes a transfer, as JSON.
TRANSFER_VARIABLE = "BENCHMARK_TRANSFER"


def read_arguments() -> tuple[WorkloadGraph, int]:
    (handler_count,) = sys.argv[1:]
    return WorkloadGraph.read_json(GRAPH_FILE), int(handler_count)


def read_transfer() -> dict[str, Any]:
    return json.loads(os.environ[TRANSFER_VARIABLE])
