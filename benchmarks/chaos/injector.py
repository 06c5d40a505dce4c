"""Generates faults from the seed, and injects them concurrently."""

import logging
import random
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

from benchmarks.chaos.faults import FaultKind, FaultTarget
from benchmarks.chaos.installation import ChaosInstallation

log = logging.getLogger(__name__)

_MEAN_DELAY_SECONDS = 1.0
_POLL_INTERVAL_SECONDS = 0.05
_MAX_CONCURRENT_FAULTS = 32


class ScheduledFault(NamedTuple):
    kind: FaultKind
    delay_seconds: float
    seconds: float
    #: In [0, 1). Selects one of the targets that exist at injection time.
    target_fraction: float


def generate_faults(
    available_kinds: Sequence[FaultKind], count: int, random_generator: random.Random
) -> list[ScheduledFault]:
    """Return `count` faults, with kinds drawn by weight from `available_kinds`.

    Sampling is without replacement, so that the kinds in a short run approximate their
    weights.
    """
    weighted_kinds = [kind for kind in available_kinds for _ in range(kind.weight)]
    kinds: list[FaultKind] = []
    while len(kinds) < count:
        kinds += random_generator.sample(weighted_kinds, len(weighted_kinds))
    return [
        ScheduledFault(
            kind,
            random_generator.uniform(0, 2 * _MEAN_DELAY_SECONDS),
            random_generator.uniform(*kind.duration_range),
            random_generator.random(),
        )
        for kind in kinds[:count]
    ]


class FaultInjector:
    def __init__(self, installation: ChaosInstallation, stop_event: Event) -> None:
        self._installation = installation
        self._stop_event = stop_event
        self._active_faults: dict[Future[None], FaultTarget] = {}
        self.counts: Counter[str] = Counter()

    def inject_faults(
        self, faults: Sequence[ScheduledFault], is_paused: Callable[[], bool]
    ) -> None:
        """Inject `faults`, and return when the last one has ended."""
        with ThreadPoolExecutor(_MAX_CONCURRENT_FAULTS) as executor:
            for kind, delay_seconds, seconds, target_fraction in faults:
                self._stop_event.wait(delay_seconds)
                while is_paused() and not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
                    pass
                if not (fault_targets := self._wait_for_targets(kind)):
                    break
                fault_target = fault_targets[int(target_fraction * len(fault_targets))]
                log.info("%s, for %.1f s: %s", kind.name, seconds, fault_target)
                future = executor.submit(kind.inject, fault_target, seconds)
                self._active_faults[future] = fault_target
                self.counts[kind.name] += 1
        self._remove_finished_faults()

    def _wait_for_targets(self, kind: FaultKind) -> list[FaultTarget]:
        """Wait for fault targets of `kind` that have no active fault, and return them.

        Return an empty list if the stop event is set first. A second fault on the same target
        would end the first fault early.
        """
        while not self._stop_event.is_set():
            self._remove_finished_faults()
            affected = {
                component
                for fault_target in self._active_faults.values()
                for component in fault_target
            }
            fault_targets = kind.find_targets(self._installation)
            if available := [
                fault_target for fault_target in fault_targets if fault_target[0] not in affected
            ]:
                return available
            self._stop_event.wait(_POLL_INTERVAL_SECONDS)
        return []

    def _remove_finished_faults(self) -> None:
        for future in [future for future in self._active_faults if future.done()]:
            del self._active_faults[future]
            future.result()
