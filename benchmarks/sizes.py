"""Measures the cost per process in small and large projects, for worst-case graph shapes."""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.errors import EngineError
from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.machine import describe_machine
from benchmarks.sampling import find_command_process, get_rss_megabytes, measure_peak_usage
from benchmarks.task import TRACE_FILE, run_node
from benchmarks.trace import TaskTrace
from benchmarks.workspace import BenchmarkWorkspace, open_temporary_workspace
from tests.support.process_xml import build_parameters, build_process, build_python
from tests.support.project import COMMAND

_HANDLER_COUNT = 4
_WRITERS_PER_HUB = 1000
_HUB = "dw.dbo.hub"
_SEQUENCE_SHAPE = "sequence"
_STAGING_TABLE_COUNT = 50


def _build_node(index: int, predecessors: list[int]) -> WorkloadNode:
    inputs = [f"dw.dbo.t{predecessor}" for predecessor in predecessors if predecessor >= 0]
    names = [f"p{predecessor}" for predecessor in predecessors if predecessor >= 0]
    return WorkloadNode(f"p{index}", names, inputs=inputs, outputs=[f"dw.dbo.t{index}"])


def _generate_chain(size: int) -> Iterator[WorkloadNode]:
    return (_build_node(n, [n - 1]) for n in range(size))


def _generate_fan(size: int) -> Iterator[WorkloadNode]:
    return (_build_node(n, [0] if n else []) for n in range(size))


def _generate_diamonds(size: int) -> Iterator[WorkloadNode]:
    return (_build_node(n, [[n - 2, n - 1], [n - 1], [n - 2]][n % 3]) for n in range(size))


def _generate_shared_resource_nodes(size: int) -> Iterator[WorkloadNode]:
    """Yield 1,000 writers and 1,000 readers for each resource, or as many as `size` allows."""
    writer_count = min(_WRITERS_PER_HUB, size // 2)
    for hub in range(size // (2 * writer_count)):
        writers = [f"write{hub}_{n}" for n in range(writer_count)]
        yield from (WorkloadNode(name, outputs=[f"{_HUB}{hub}"]) for name in writers)
        yield from (
            WorkloadNode(f"read{hub}_{n}", writers, inputs=[f"{_HUB}{hub}"])
            for n in range(writer_count)
        )


def _generate_sequence(size: int) -> Iterator[WorkloadNode]:
    """Yield pairs of an extract and a load, which reuse `_STAGING_TABLE_COUNT` staging tables."""
    for index in range(size):
        tables = [f"dw.dbo.stage{index // 2 % _STAGING_TABLE_COUNT}"]
        if index % 2:
            yield _build_node(index, [index - 1])._replace(inputs=tables)
        else:
            previous_load = index + 1 - 2 * _STAGING_TABLE_COUNT
            yield _build_node(index, [previous_load])._replace(inputs=[], outputs=tables)


_SHAPES: dict[str, Callable[[int], Iterator[WorkloadNode]]] = {
    "chain": _generate_chain,
    "fan": _generate_fan,
    "diamonds": _generate_diamonds,
    "hubs": _generate_shared_resource_nodes,
    _SEQUENCE_SHAPE: _generate_sequence,
}


class BatchMeasurement(NamedTuple):
    command_seconds: float
    #: From the first start to the last end.
    ms_per_process: float
    #: The peak RSS of `submit-batch`, which is the coordinator.
    peak_megabytes: float


def write_processes(
    workspace: BenchmarkWorkspace, graph: WorkloadGraph, *, is_sequence: bool = False
) -> None:
    def build_element(node: WorkloadNode) -> str:
        body = build_python(f"{run_node.__module__}:{run_node.__name__}") + build_parameters(
            name=node.name
        )
        output_mode = "shares" if node.outputs and node.outputs[0].startswith(_HUB) else "writes"
        return build_process(node.name, body, reads=node.inputs, **{output_mode: node.outputs})

    (workspace.directory / "processes").mkdir()
    elements = "\n".join(map(build_element, graph.nodes.values()))
    if is_sequence:
        elements = f'<Sequence name="load">{elements}</Sequence>'
    (workspace.directory / "processes/all.xml").write_text(f"<Processes>{elements}</Processes>")


def _measure_shape(shape: str, size: int, *, runs_batch: bool) -> str:
    """Return the cells of one row. If `runs_batch`, `plan` uses the durations of the batch."""
    graph = WorkloadGraph(_SHAPES[shape](size))
    with open_temporary_workspace(3600) as workspace:
        write_processes(workspace, graph, is_sequence=shape == _SEQUENCE_SHAPE)
        workspace.run([COMMAND, "property", "set", "MaxConcurrentHandlers", _HANDLER_COUNT])
        configure_seconds = workspace.run([COMMAND, "configure"])
        batch_cells = (
            " {:15.2f} {:13.3f} {:8.0f}".format(*_measure_batch(workspace, graph))
            if runs_batch
            else ""
        )
        return f"{configure_seconds:12.2f} {workspace.run([COMMAND, 'plan']):7.2f}{batch_cells}"


def _measure_batch(workspace: BenchmarkWorkspace, graph: WorkloadGraph) -> BatchMeasurement:
    command_seconds, peak = measure_peak_usage(
        lambda: workspace.run([COMMAND, "submit-batch"]),
        lambda: get_rss_megabytes(find_command_process("submit-batch")),
        interval_seconds=0.1,
    )
    trace = TaskTrace(workspace.directory / TRACE_FILE)
    trace.validate(graph, _HANDLER_COUNT)
    per_process = 1000 * trace.span_seconds / len(graph.nodes)
    return BatchMeasurement(command_seconds, per_process, peak)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizes", description=__doc__)
    parser.add_argument("--shape", choices=_SHAPES, action="append")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000])
    parser.add_argument("--no-batch", action="store_true", help="time only configure and plan")
    options = parser.parse_args()
    print(describe_machine())
    batch_headers = "" if options.no_batch else "  submit-batch s  ms a process  Peak MB"
    print(f"Shape     Processes  configure s  plan s{batch_headers}")
    for shape in options.shape or _SHAPES:
        for size in options.sizes:
            try:
                cells = _measure_shape(shape, size, runs_batch=not options.no_batch)
            except EngineError as error:
                sys.exit(str(error))
            print(f"{shape:<9} {size:9,} {cells}", flush=True)


if __name__ == "__main__":
    main()
