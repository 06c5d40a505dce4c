"""The security checks and headers that apply to every request, whatever its route."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

from orchestrator.web.auth import HOSTS_VARIABLE, AccessLevel, LoginThrottledError, is_cross_site
from orchestrator.web.dependencies import get_app_state
from orchestrator.web.rendering import build_redirect, build_url, is_api_request, render_error
from orchestrator.web.routes.login import render_login_form

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
#: The login form and its assets. None of them shows data from the store.
_PUBLIC_PATHS = ("/login", "/logout", "/static/style.css", "/static/icon.svg")
_MAX_BODY_BYTES = 1_000_000


async def enforce_security(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Reject the request or pass it to its route, and add the security headers to the response."""
    # Not `request.url.path`, which is built from the untrusted Host header.
    path = request.scope["path"]
    request.state.access_level = AccessLevel.NONE
    rejection = None
    if path != "/healthz":
        rejection = (
            _check_origin(request)
            or _check_body_size_and_query(request)
            or await _check_access(request, path)
        )
    response = rejection or await call_next(request)
    response.headers.update(_SECURITY_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if path.startswith("/static/") else "no-store"
    return response


def _check_origin(request: Request) -> Response | None:
    """Return an error response for an unknown host name or a cross-site request, or None."""
    if not get_app_state(request).authenticator.is_allowed_host(request.headers.get("Host", "")):
        hint = f"Use localhost, or set a token and list the name in {HOSTS_VARIABLE}."
        return PlainTextResponse(f"Unknown host name. {hint}\n", HTTPStatus.FORBIDDEN)
    if is_cross_site(request):
        return PlainTextResponse("Cross-site requests are rejected.\n", HTTPStatus.FORBIDDEN)
    return None


def _check_body_size_and_query(request: Request) -> Response | None:
    """Return an error response if the body size or query string of `request` is invalid.

    A body is rejected if it uses Transfer-Encoding or exceeds `_MAX_BODY_BYTES`, and a
    query string if it contains a NUL character. Return None for a valid request.
    """
    if "Transfer-Encoding" in request.headers:
        return render_error(request, HTTPStatus.LENGTH_REQUIRED, "Send a Content-Length header.")
    if int(request.headers.get("Content-Length", 0)) > _MAX_BODY_BYTES:
        message = f"The request body exceeds {_MAX_BODY_BYTES:,} bytes."
        return render_error(request, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
    if b"%00" in request.scope["query_string"]:
        message = "The query string contains a NUL character."
        return render_error(request, HTTPStatus.BAD_REQUEST, message)
    return None


async def _check_access(request: Request, path: str) -> Response | None:
    """Authenticate `request`, and set `request.state.access_level`.

    Return None if the request may access `path`. Otherwise return an error response, or a
    redirect to the login page.
    """
    authenticator = get_app_state(request).authenticator
    if path == "/metrics" and authenticator.generated_token:
        return None
    try:
        request.state.access_level = access_level = authenticator.authenticate_request(request)
    except LoginThrottledError as error:
        response = render_error(request, HTTPStatus.TOO_MANY_REQUESTS, str(error))
        response.headers.update(error.headers)
        return response
    required_level = AccessLevel.READ if request.method in ("GET", "HEAD") else AccessLevel.WRITE
    if path in _PUBLIC_PATHS or access_level >= required_level:
        return None
    if access_level is AccessLevel.READ:
        return render_error(request, HTTPStatus.FORBIDDEN, "This token is read-only.")
    if is_api_request(request) or "text/html" not in request.headers.get("Accept", ""):
        message = "Send Authorization: Bearer TOKEN."
        if authenticator.generated_token:
            message += " The token is in .orchestrator/dashboard-token."
        response = render_error(request, HTTPStatus.UNAUTHORIZED, message)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    requested_url = f"{path}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
    if request.method == "POST":
        # The login form carries the posted fields, which a redirect would lose or put in a URL.
        posted_body = (await request.body()).decode("latin-1")
        return render_login_form(request, requested_url, posted_body, HTTPStatus.UNAUTHORIZED)
    return build_redirect(build_url("/login", then=requested_url))
