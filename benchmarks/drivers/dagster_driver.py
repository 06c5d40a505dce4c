"""Runs the job of `dagster_job` on Dagster's multiprocess executor."""

import sys

from dagster import DagsterInstance, execute_job
from dagster._core.definitions.reconstruct import ReconstructableJob

from benchmarks.drivers import read_arguments

_JOB_MODULE = "benchmarks.drivers.dagster_job"


def main(handler_count: int) -> None:
    # By default each step starts an interpreter, and imports Dagster again.
    start_method = {"forkserver": {"preload_modules": [_JOB_MODULE]}}
    executor = {"multiprocess": {"max_concurrent": handler_count, "start_method": start_method}}
    run_config = {
        "execution": {"config": executor},
        "loggers": {"console": {"config": {"log_level": "WARNING"}}},
    }
    job = ReconstructableJob.for_module(_JOB_MODULE, "replay")
    if not execute_job(job, DagsterInstance.get(), run_config=run_config).success:
        sys.exit(1)


if __name__ == "__main__":
    _, handler_count = read_arguments()
    main(handler_count)
