"""Login tokens and login throttling, for both the dashboard and Flower."""

import logging
import math
import secrets
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from orchestrator.config.project import STATE_DIRECTORY
from orchestrator.system.identity import is_owned_by_current_user

log = logging.getLogger(__name__)

TOKEN_VARIABLE, READ_TOKEN_VARIABLE = "ORCHESTRATOR_TOKEN", "ORCHESTRATOR_READ_TOKEN"
FLOWER_LOGIN_VARIABLE = "ORCHESTRATOR_FLOWER_LOGIN"

_MAX_FAILURE_COUNT, _WINDOW_SECONDS = 10, 60
#: A credential of this length cannot be guessed, so it is accepted even from a throttled client.
_MIN_UNGUESSABLE_LENGTH = 32


def load_or_create_token(project_root: Path, service: str) -> str:
    """Return the token in `.orchestrator/SERVICE-token`, creating the file if necessary.

    The token is replaced if it is malformed, or if other users could read the file.
    """
    path = project_root / STATE_DIRECTORY / f"{service}-token"
    with suppress(OSError, UnicodeError):
        status = path.lstat()
        if status.st_mode == stat.S_IFREG | 0o600 and is_owned_by_current_user(status):
            token = path.read_text().strip()
            if len(token) >= _MIN_UNGUESSABLE_LENGTH and token.isascii() and token.isalnum():
                return token
    token = secrets.token_hex(24)
    try:
        path.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError), path.with_name(".gitignore").open("x") as ignore_file:
            ignore_file.write("*\n")
        # A temporary file has mode 0600 from its creation.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            file.write(f"{token}\n")
        Path(file.name).replace(path)
    except OSError as error:
        log.warning("Cannot write %s: %s. The token lasts until exit.", path, error.strerror)
    return token


def print_login_link(url: str) -> None:
    """Print `url` to stderr, bypassing the logging that would mask its token."""
    with suppress(OSError):
        print(f"Log in with this link: {url}", file=sys.stderr, flush=True)


class LoginThrottle:
    """Limits how many distinct wrong credentials each client can try in a minute."""

    def __init__(self) -> None:
        #: By client, in order of expiry: its window's end, and hashes of its failed credentials.
        self._windows: dict[Hashable, tuple[float, set[int]]] = {}
        self._lock = threading.Lock()

    def record_attempt(self, client: Hashable, credential: bytes, *, is_valid: bool) -> int:
        """Record a login attempt, and return the seconds for which `client` is blocked, or 0.

        A blocked client is rejected even if `is_valid`, unless `credential` has at least
        `_MIN_UNGUESSABLE_LENGTH` bytes.
        """
        if is_valid and len(credential) >= _MIN_UNGUESSABLE_LENGTH:
            return 0
        with self._lock:
            now = time.monotonic()
            while self._windows and self._windows[oldest := next(iter(self._windows))][0] <= now:
                del self._windows[oldest]
            expires_at, failures = self._windows.get(client, (now + _WINDOW_SECONDS, set()))
            if len(failures) >= _MAX_FAILURE_COUNT:
                return math.ceil(expires_at - now)
            if not is_valid:
                # A program that repeats one outdated credential is not guessing, and counts once.
                self._windows[client] = expires_at, failures | {hash(credential)}
            return 0


def format_throttling_message(seconds: int) -> str:
    return f"Too many failed logins from this address. Try again in {seconds} s."
