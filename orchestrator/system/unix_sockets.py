"""Unix domain sockets that survive the removal of their file by a cleaner of temporary files."""

import os
import socket
import stat
import time
from contextlib import suppress
lazy import shutil
lazy import tempfile
lazy from pathlib import Path

lazy from orchestrator.system.identity import is_owned_by_current_user

_DIRECTORY_PREFIX = "orchestrator-"
_PRIVATE_MODE = 0o700
#: Leaves room for the directory's and the socket's names, within macOS's limit of 103 bytes.
_MAX_PARENT_BYTES = 75
_RETRY_INTERVAL_SECONDS = 0.05


class PrivateSocketFile:
    """A socket address in a temporary directory that only the current user can access."""

    def __init__(self, name: str) -> None:
        self._directory = Path(
            tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=_choose_parent_directory())
        )
        self.address = str(self._directory / name)
        self._listener: socket.socket | None = None

    @property
    def is_bound(self) -> bool:
        return self._listener is not None and os.path.lexists(self.address)

    def bind_listener(self) -> socket.socket:
        """Return a new socket that listens on the address, and close the previous one.

        Raise PermissionError if another user has replaced the directory.
        """
        with suppress(FileExistsError):
            self._directory.mkdir(_PRIVATE_MODE, parents=True)
        status = self._directory.lstat()
        if not (is_owned_by_current_user(status) and stat.S_ISDIR(status.st_mode)):
            raise PermissionError(f"{self._directory} is not a directory that this user owns.")
        if self._listener:
            with suppress(OSError):
                # Unlike closing, this wakes a thread that is blocked in accept.
                self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)
        return self._listener

    def remove_directory(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)


def connect_unix_socket(address: str, timeout_seconds: float) -> socket.socket:
    """Return a socket connected to `address`. Wait up to `timeout_seconds` for a listener."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        client = socket.socket(socket.AF_UNIX)
        try:
            client.connect(address)
            return client
        except OSError as error:
            client.close()
            is_unbound = isinstance(error, FileNotFoundError | ConnectionRefusedError)
            if not is_unbound or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_INTERVAL_SECONDS)


def _choose_parent_directory() -> str:
    """Return $TMPDIR, or /tmp if $TMPDIR does not exist or is too long for a socket path."""
    directory = tempfile.gettempdir()
    is_usable = len(os.fsencode(directory)) <= _MAX_PARENT_BYTES and Path(directory).is_dir()
    return directory if is_usable else "/tmp"
