"""The service runs one coordinator at a time, and loses no request to start one."""

import pytest

from orchestrator.model.errors import PreconditionError
from orchestrator.services.coordinator_service import CoordinatorService
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 60


@pytest.fixture
def service(settings, store, coordinators):
    return CoordinatorService(settings, store, lambda: [1])


def wait_for_coordinator(coordinators, count):
    wait_until(lambda: len(coordinators) >= count, f"coordinator {count}")
    assert len(coordinators) == count
    return coordinators[-1]


def test_the_future_completes_when_the_coordinator_is_idle(service, coordinators):
    future = service.start()

    wait_for_coordinator(coordinators, 1).exit_run()

    future.result(TIMEOUT_SECONDS)
    assert len(coordinators) == 1


def test_a_start_that_races_with_the_exit_gets_another_coordinator(service, coordinators):
    future = service.start()
    first_coordinator = wait_for_coordinator(coordinators, 1)

    assert service.start() is future
    assert (len(coordinators), first_coordinator.exit_reason) == (1, None)
    first_coordinator.exit_run()

    wait_for_coordinator(coordinators, 2).exit_run()
    future.result(TIMEOUT_SECONDS)


def test_a_stop_only_coordinator_is_replaced_when_jobs_must_start(service, coordinators):
    future = service.start(may_start=False)
    wait_for_coordinator(coordinators, 1)

    service.start()

    wait_for_coordinator(coordinators, 2).exit_run()
    future.result(TIMEOUT_SECONDS)
    assert [(c.may_start, c.exit_reason) for c in coordinators] == [
        (False, "shut_down"),
        (True, "idle"),
    ]


@pytest.mark.parametrize("method_name", ["shut_down", "abort"])
def test_a_shutdown_ends_the_coordinator_and_cancels_a_pending_start(
    service, coordinators, method_name
):
    future = service.start()
    wait_for_coordinator(coordinators, 1)
    service.start()

    getattr(service, method_name)()

    future.result(TIMEOUT_SECONDS)
    assert [coordinator.exit_reason for coordinator in coordinators] == [method_name]


def test_a_failure_is_raised_by_the_future_and_allows_another_start(service, coordinators):
    future = service.start()
    wait_for_coordinator(coordinators, 1).exit_run(error=PreconditionError("No handler"))

    with pytest.raises(PreconditionError, match="No handler"):
        future.result(TIMEOUT_SECONDS)

    next_future = service.start()
    wait_for_coordinator(coordinators, 2).exit_run()
    next_future.result(TIMEOUT_SECONDS)
