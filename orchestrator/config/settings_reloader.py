"""Reloads the settings when their files change, for long-running programs."""

import logging
import threading
import time
from copy import replace

from orchestrator.config.project import Project, list_settings_files
from orchestrator.model.errors import InvalidInputError

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 1.0
#: Open connections and leases depend on these settings, so a change needs a restart.
_STATIC_SETTINGS = ("store", "broker", "lease_seconds")


class SettingsReloader:
    """Holds the last valid settings, starting with `project`.

    An invalid schedule makes edited settings invalid, unless `ignores_schedules` is set, as it is
    for a program that starts no schedules.
    """

    def __init__(self, project: Project, *, ignores_schedules: bool = False) -> None:
        self._project = project
        self._ignores_schedules = ignores_schedules
        self._checked_files = project.settings_files
        self._next_poll_at = 0.0
        self._lock = threading.Lock()
        #: Why the current files are not fully in effect, or None if they are.
        self.error_message = "\n".join(map(str, project.schedule_errors)) or None
        self._is_outdated = False

    @property
    def current(self) -> Project:
        """The last valid settings. The files are checked at most once per poll interval."""
        with self._lock:
            if self._project.settings_files is not None and time.monotonic() >= self._next_poll_at:
                self._next_poll_at = time.monotonic() + _POLL_INTERVAL_SECONDS
                self._reload_if_changed()
            return self._project

    @property
    def latest(self) -> Project:
        """The last valid settings, after checking the files now."""
        self._next_poll_at = 0.0
        return self.current

    def require_latest(self) -> Project:
        """Return `latest`. Raise InvalidInputError, as a command does, if the files are invalid."""
        project = self.latest
        if self._is_outdated:
            raise InvalidInputError(
                f"The settings have changed, and are not valid. {self.error_message}"
            )
        return project

    def _reload_if_changed(self) -> None:
        old = self._project
        try:
            if (files := list_settings_files(old.root)) == self._checked_files:
                return
            self._checked_files = files
            if old.settings_files and not files:
                raise InvalidInputError("The settings file is missing.")
            new = Project.load(old.root)
            if not self._ignores_schedules:
                new.check_schedules()
        except (InvalidInputError, OSError) as error:
            if str(error) != self.error_message:
                log.warning("Keeping the last valid settings. %s", error)
            self.error_message, self._is_outdated = str(error), True
            return
        static_values = {name: getattr(old, name) for name in _STATIC_SETTINGS}
        if changed := [name for name in static_values if getattr(new, name) != static_values[name]]:
            log.warning("A change of %s takes effect only after a restart.", " or ".join(changed))
        self._project = replace(new, **static_values)
        self.error_message, self._is_outdated = None, False
        log.info("The settings have been reloaded.")
