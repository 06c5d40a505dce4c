"""Samples the resource usage of running processes."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_FIRST_SAMPLE_SECONDS = 0.004


def measure_peak_usage(
    run: Callable[[], float], sample: Callable[[], float], interval_seconds: float
) -> tuple[float, float]:
    """Call `run`, and return its result and the maximum value of `sample` during the call.

    `sample` is called every `interval_seconds`, and more often at first, for short calls. The
    maximum is 0 if `run` returns before the first sample.
    """
    samples: list[float] = []
    stop_event = threading.Event()

    def collect_samples() -> None:
        delay_seconds = _FIRST_SAMPLE_SECONDS
        while not stop_event.wait(delay_seconds):
            delay_seconds = min(2 * delay_seconds, interval_seconds)
            # The process may not have started yet, or may have just exited.
            with suppress(psutil.Error, StopIteration):
                samples.append(sample())

    sampler_thread = threading.Thread(target=collect_samples)
    sampler_thread.start()
    try:
        seconds = run()
    finally:
        stop_event.set()
        sampler_thread.join()
    return seconds, max(samples, default=0)


def find_command_process(subcommand: str) -> psutil.Process:
    """Return the child process that runs `orchestrator <subcommand>`."""
    return next(child for child in psutil.Process().children() if subcommand in child.cmdline())


def get_rss_megabytes(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def get_tree_rss_megabytes(working_directory: Path) -> float:
    """Return the total RSS of the child processes in `working_directory`, and their descendants."""
    roots = [
        child
        for child in psutil.Process().children()
        if _has_working_directory(child, working_directory)
    ]
    processes = [process for root in roots for process in (root, *root.children(recursive=True))]
    return sum(map(get_rss_megabytes, processes))


def _has_working_directory(process: psutil.Process, directory: Path) -> bool:
    # The working directory of a server that runs as another user may be unreadable.
    return process.as_dict(["cwd"])["cwd"] == str(directory.resolve())


def get_cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])
