"""The Celery consumer's handling of failures during start-up."""

import os

from tests.support.process_xml import build_process

#: Makes the consumer's first start kill a handler and then lose its broker connection.
FAULT_INJECTOR = """
import os, signal, sys

if "worker" in sys.argv:
    from celery.worker.consumer.tasks import Tasks

    original_start = Tasks.start

    def start_with_faults(step, consumer):
        Tasks.start = original_start
        pid = consumer.pool._pool._pool[0].pid
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        print("Faults injected.", flush=True)
        raise consumer.connection_errors[0]("The connection was reset.")

    Tasks.start = start_with_faults
"""


def test_a_worker_survives_losing_a_handler_and_the_broker_before_its_event_loop(fleet):
    injector_directory = fleet.write_file("faults/sitecustomize.py", FAULT_INJECTOR).parent
    python_path = [str(injector_directory), *filter(None, [os.environ.get("PYTHONPATH")])]
    fleet.write_processes(build_process("load"))
    fleet.run("configure")

    worker = fleet.start("worker", "--concurrency", 1, PYTHONPATH=os.pathsep.join(python_path))

    worker.wait_for_output("Faults injected.")
    worker.wait_for_output("is ready")
    fleet.run("submit-batch")
    assert fleet.get_attempt_statuses() == ["Done"]
