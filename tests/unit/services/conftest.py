import threading

import pytest

from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.services import coordinator_service
from orchestrator.store.schema import open_store
from tests.support.process_xml import build_command, build_process


class FakeCoordinator:
    """A fake coordinator that runs until it is shut down or aborted, or `exit_run` is called."""

    name = "fake"

    def __init__(self, get_batch_ids, may_start):
        self.get_batch_ids = get_batch_ids
        self.may_start = may_start
        self.exit_reason = None
        self._error = None
        self._exit_event = threading.Event()

    def run(self):
        assert self._exit_event.wait(60)
        if self._error:
            raise self._error

    def exit_run(self, reason="idle", error=None):
        self.exit_reason, self._error = reason, error
        self._exit_event.set()

    def shut_down(self):
        self.exit_run("shut_down")

    def abort(self):
        self.exit_run("abort")


@pytest.fixture
def coordinators(monkeypatch):
    """Replace `Coordinator` with `FakeCoordinator`, and return the list of created instances."""
    instances = []

    def create_coordinator(settings, store, get_batch_ids, *, may_start, can_resume):
        instances.append(FakeCoordinator(get_batch_ids, may_start))
        return instances[-1]

    monkeypatch.setattr(coordinator_service, "Coordinator", create_coordinator)
    return instances


@pytest.fixture
def settings(tmp_path):
    """Return the settings of a project that has one process in each of the groups a, b and c."""
    processes = "".join(build_process(name, build_command("true"), group=name) for name in "abc")
    (tmp_path / "processes").mkdir()
    (tmp_path / "processes/all.xml").write_text(f"<Processes>{processes}</Processes>")
    return SettingsReloader(Project(tmp_path))


@pytest.fixture
def store(settings):
    with open_store(settings.current) as store:
        configure_processes(settings.current, store)
        yield store
