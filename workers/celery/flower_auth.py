"""Authentication for Flower.

Flower's built-in authentication leaves /metrics unprotected and fails on non-ASCII passwords.
"""

import hmac
import os
import secrets
from base64 import b64encode
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from tornado.httputil import HTTPServerRequest
from tornado.web import RequestHandler

from orchestrator.config.access import (
    FLOWER_LOGIN_VARIABLE,
    LoginThrottle,
    format_throttling_message,
    load_or_create_token,
)
from orchestrator.model.errors import InvalidInputError
from orchestrator.system.network import is_loopback

LOGIN_PATH = "/log-in"
# This page returns only "OK", and health checks have no login.
_HEALTH_PATH = "/healthcheck"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="Flower", charset="UTF-8"'}


class FlowerResponse(NamedTuple):
    status: HTTPStatus
    text: str
    headers: dict[str, str]


class FlowerAuthenticator:
    """Checks the Basic credentials of each request, and throttles failed logins."""

    def __init__(self, address: str, project_root: Path = Path()) -> None:
        login = os.environ.get(FLOWER_LOGIN_VARIABLE, "")
        user, _, password = login.partition(":")
        if login and not (user and password):
            raise InvalidInputError(
                f"{FLOWER_LOGIN_VARIABLE} must be USER:PASSWORD, with neither part empty."
            )
        if not login and not is_loopback(address):
            raise InvalidInputError(
                f"Other machines could read Flower at '{address}', so it needs a login. Set the "
                f"environment variable {FLOWER_LOGIN_VARIABLE} to USER:PASSWORD, or leave out "
                "--address."
            )
        #: Set if the environment variable holds no login.
        self.generated_login: str | None = None
        self._public_paths = [_HEALTH_PATH]
        self._hint = f"Log in with the user and password in {FLOWER_LOGIN_VARIABLE}."
        if not login:
            login = self.generated_login = f"admin:{load_or_create_token(project_root, 'flower')}"
            self._public_paths.append("/metrics")
            self._hint = "Log in as admin, with the password in .orchestrator/flower-token."
        self._login = os.fsencode(login)
        self._throttle = LoginThrottle()
        #: The login that Flower checks. Having one enables its API, and disables CORS.
        self.internal_login = f"internal:{secrets.token_hex()}"

    def authenticate_request(self, request: HTTPServerRequest) -> FlowerResponse | None:
        """Authenticate `request`, and return an error or redirect response, or None to proceed.

        A request that proceeds gets the internal login in its Authorization header.
        """
        # DNS rebinding can resolve a site's name to 127.0.0.1, but cannot forge the Host header.
        if self.generated_login and not is_loopback(request.host_name.strip("[]")):
            text = f"Open Flower as localhost, or start it with {FLOWER_LOGIN_VARIABLE} set."
            return FlowerResponse(HTTPStatus.FORBIDDEN, text, {})
        if request.path not in self._public_paths and (
            error_response := self._check_login(request)
        ):
            return error_response
        if request.path == LOGIN_PATH:
            # The browser has cached the login. An absolute URL removes the login from
            # the address bar.
            return FlowerResponse(HTTPStatus.SEE_OTHER, "", {"Location": f"//{request.host}/"})
        request.headers["Authorization"] = (
            f"Basic {b64encode(self.internal_login.encode()).decode()}"
        )
        return None

    def _check_login(self, request: HTTPServerRequest) -> FlowerResponse | None:
        scheme, _, encoded_login = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            is_valid = hmac.compare_digest(encoded_login.encode(), b64encode(self._login))
            credential = self._login.partition(b":")[2] if is_valid else encoded_login.encode()
            retry_after_seconds = self._throttle.record_attempt(
                request.remote_ip, credential, is_valid=is_valid
            )
            if retry_after_seconds:
                headers = {"Retry-After": str(retry_after_seconds)}
                return FlowerResponse(
                    HTTPStatus.TOO_MANY_REQUESTS,
                    format_throttling_message(retry_after_seconds),
                    headers,
                )
            if is_valid:
                return None
        return FlowerResponse(HTTPStatus.UNAUTHORIZED, self._hint, _CHALLENGE)


class FlowerResponseHandler(RequestHandler):
    """Sends a fixed response."""

    def initialize(self, response: FlowerResponse) -> None:
        self._response = response

    def check_xsrf_cookie(self) -> None:
        """Skip the XSRF check, since this handler has no side effects.

        The response is the same for every HTTP method.
        """

    def prepare(self) -> None:
        self.set_status(self._response.status)
        for name, value in {"Content-Type": "text/plain", **self._response.headers}.items():
            self.set_header(name, value)
        self.finish(f"{self._response.text}\n")
