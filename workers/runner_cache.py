"""A handler's runners, cached for each batch that it serves."""

import time
from dataclasses import dataclass, field

from orchestrator.config.kinds import get_runner_entry_points
from orchestrator.config.project import Project
from orchestrator.model.batch import BatchRun
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.targets import Target
from workers.runners.base import Runner

#: A runner can hold a Python interpreter, so a change of batch closes those beyond these limits.
_MAX_GROUP_COUNT = 4
_MAX_IDLE_SECONDS = 600


def load_runner_class(kind: str) -> type[Runner]:
    """Import the runner for `kind`. Raise ProcessFailed if none is installed."""
    if (entry_point := get_runner_entry_points().get(kind.casefold())) is None:
        raise ProcessFailed(f"No runner for kind '{kind}' is installed on this worker.")
    runner_class: type[Runner] = entry_point.load()
    return runner_class


@dataclass
class BatchRunners:
    """A handler's runners and state for one run of a batch."""

    run: BatchRun | None = None
    #: The runners that no batch has used yet, by kind. All instances share this dictionary.
    prepared_runners: dict[str, Runner] = field(default_factory=dict)
    last_used_at: float = 0
    #: For each unreachable database, the monotonic time at which maintenance tries it again.
    reconnect_at_by_target: dict[Target, float] = field(default_factory=dict)
    _runners_by_kind: dict[str, Runner] = field(default_factory=dict, init=False)

    def find_runner(self, kind: str) -> Runner | None:
        """Return the runner for `kind`, or None if none has been created."""
        return self._runners_by_kind.get(kind.casefold())

    def get_runner(self, kind: str) -> Runner:
        """Return the runner for `kind`, creating it on first use."""
        if (runner := self.find_runner(kind)) is None:
            runner = self.prepared_runners.pop(kind.casefold(), None) or load_runner_class(kind)()
            self._runners_by_kind[kind.casefold()] = runner
        return runner

    def close(self) -> None:
        while self._runners_by_kind:
            self._runners_by_kind.popitem()[1].close()


class RunnerCache:
    """An LRU cache of `BatchRunners` by process group.

    A group runs one batch at a time, so a new run replaces the group's entry.
    """

    def __init__(self) -> None:
        #: The least recently used comes first.
        self._runners_by_group: dict[str, BatchRunners] = {}
        self._prepared_runners: dict[str, Runner] = {}

    def prepare_runner(self, kind: str, project: Project, log_address: str) -> None:
        """Create and prepare the runner that the first batch with `kind` will use."""
        runner = self._prepared_runners[kind.casefold()] = load_runner_class(kind)()
        runner.prepare_resources(project, log_address)

    def get_runners(self, group: str, run: BatchRun) -> BatchRunners:
        runners = self._runners_by_group.pop(group, BatchRunners())
        if runners.run != run:
            runners.close()
            runners = BatchRunners(run, self._prepared_runners)
        runners.last_used_at = now = time.monotonic()
        self._runners_by_group[group] = runners
        for cached_group, cached_runners in list(self._runners_by_group.items()):
            is_idle = now - cached_runners.last_used_at > _MAX_IDLE_SECONDS
            if is_idle or len(self._runners_by_group) > _MAX_GROUP_COUNT:
                self._runners_by_group.pop(cached_group).close()
        return runners

    def close(self) -> None:
        while self._runners_by_group:
            self._runners_by_group.popitem()[1].close()
        while self._prepared_runners:
            self._prepared_runners.popitem()[1].close()
