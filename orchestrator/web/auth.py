"""Authentication of dashboard requests, and checks of their host and origin."""

import hmac
import os
from enum import IntEnum
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import Request

from orchestrator.config.access import (
    READ_TOKEN_VARIABLE,
    TOKEN_VARIABLE,
    LoginThrottle,
    format_throttling_message,
    load_or_create_token,
)
from orchestrator.model.errors import InvalidInputError
from orchestrator.system.identity import get_host_name
from orchestrator.system.network import is_loopback
from orchestrator.web.sessions import SessionStore

HOSTS_VARIABLE = "ORCHESTRATOR_HOSTS"


class LoginThrottledError(Exception):
    """The client has sent too many invalid tokens."""

    def __init__(self, retry_after_seconds: int) -> None:
        super().__init__(format_throttling_message(retry_after_seconds))
        self.headers = {"Retry-After": str(retry_after_seconds)}


class ReadOnlyTokenError(Exception):
    """A GET request needs `AccessLevel.WRITE`, because it may query the users' databases."""


class AccessLevel(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


_TOKEN_VARIABLES = {AccessLevel.WRITE: TOKEN_VARIABLE, AccessLevel.READ: READ_TOKEN_VARIABLE}


class DashboardAuthenticator:
    """Maps bearer tokens and session cookies to access levels."""

    def __init__(self, address: str, project_root: Path) -> None:
        # Removed from the environment, so that the processes of a batch do not inherit them.
        self._tokens = {
            access_level: os.fsencode(token)
            for access_level, variable in _TOKEN_VARIABLES.items()
            if (token := os.environ.pop(variable, "").strip())
        }
        if not self._tokens and not is_loopback(address):
            raise InvalidInputError(
                f"Other machines could reach the dashboard at '{address}', so it needs a token. "
                f"Set the environment variable {TOKEN_VARIABLE}, or omit --address."
            )
        if len(set(self._tokens.values())) < len(self._tokens):
            raise InvalidInputError(f"{READ_TOKEN_VARIABLE} must differ from {TOKEN_VARIABLE}.")
        #: None if an environment variable provides a token.
        self.generated_token: str | None = None
        if not self._tokens:
            self.generated_token = load_or_create_token(project_root, "dashboard")
            self._tokens[AccessLevel.WRITE] = self.generated_token.encode()
        self._sessions = {access_level: SessionStore() for access_level in self._tokens}
        self._throttle = LoginThrottle()
        extra_hosts = os.environ.get(HOSTS_VARIABLE, "").replace(",", " ").split()
        self._allowed_hosts = {name.lower() for name in (address, get_host_name(), *extra_hosts)}

    def is_allowed_host(self, host_header: str) -> bool:
        """Return whether `host_header` names this server.

        This prevents DNS rebinding: another site can resolve its own name to this machine, but
        cannot forge the Host header.
        """
        try:
            host_name = urlsplit(f"//{host_header}").hostname or ""
            if is_loopback(host_name) or self.generated_token:
                return is_loopback(host_name)
            return host_name in self._allowed_hosts or bool(ip_address(host_name))
        except ValueError:
            return False

    def authenticate_request(self, request: Request) -> AccessLevel:
        """Return the access level of the request's bearer token, or else of its session cookie."""
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.authenticate_token(request, token.strip().encode("latin-1"), "header")
        session_id = _get_session_id(request)
        levels = [level for level, sessions in self._sessions.items() if session_id in sessions]
        return max(levels, default=AccessLevel.NONE)

    def authenticate_token(self, request: Request, token: bytes, channel: str) -> AccessLevel:
        """Return the access level of `token`, or `AccessLevel.NONE` if it is invalid.

        Raise LoginThrottledError if the client of `request` has sent too many invalid
        tokens on `channel`.
        """
        levels = [
            level
            for level, expected_token in self._tokens.items()
            if hmac.compare_digest(token, expected_token)
        ]
        client_key = request.client and request.client.host, channel
        if delay_seconds := self._throttle.record_attempt(client_key, token, is_valid=bool(levels)):
            raise LoginThrottledError(delay_seconds)
        return max(levels, default=AccessLevel.NONE)

    def create_session(self, access_level: AccessLevel) -> str:
        """Create a session with `access_level`, and return its id for the cookie.

        The cookie must not hold the token, because a browser sends cookies to every port of the
        host.
        """
        return self._sessions[access_level].create_session()

    def end_session(self, request: Request) -> None:
        for sessions in self._sessions.values():
            sessions.discard_session(_get_session_id(request))


def has_write_access(request: Request) -> bool:
    return bool(request.state.access_level >= AccessLevel.WRITE)


def require_write_access(request: Request) -> None:
    if not has_write_access(request):
        raise ReadOnlyTokenError("This token is read-only, and this page may query the databases.")


def get_cookie_name(request: Request) -> str:
    """Return the session cookie's name, which includes the port to be unique per dashboard."""
    port = request.headers["Host"].rpartition(":")[2]
    return f"orchestrator_session_{port}" if port.isdecimal() else "orchestrator_session"


def is_cross_site(request: Request) -> bool:
    """Return whether `request` originates from another site.

    Navigation by a link is exempt, because the linking site cannot read the response.
    """
    headers = request.headers
    origin = headers.get("Origin")
    if origin is not None and origin.partition("://")[2].lower() != headers["Host"].lower():
        return True
    is_navigation = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    is_same_origin = headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    return not (is_same_origin or is_navigation)


def _get_session_id(request: Request) -> str:
    return request.cookies.get(get_cookie_name(request), "")
