"""The dashboard's login and logout routes."""

from http import HTTPStatus
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Form, Query, Request, Response

from orchestrator.web.auth import LoginThrottledError, get_cookie_name
from orchestrator.web.dependencies import get_app_state
from orchestrator.web.rendering import build_redirect, render_page
from orchestrator.web.sessions import SESSION_SECONDS

router = APIRouter(include_in_schema=False)


@router.get("/login")
def show_login_form(
    request: Request, next_url: Annotated[str, Query(alias="then")] = "/", token: str = ""
) -> Response:
    """Show the form, or log in with a login link's `token`, which the redirect then hides."""
    return log_in(request, token, next_url) if token else render_login_form(request, next_url)


@router.post("/login")
def log_in(
    request: Request,
    token: Annotated[str, Form()] = "",
    next_url: Annotated[str, Form(alias="then")] = "/",
    posted_body: Annotated[str | None, Form()] = None,
) -> Response:
    authenticator = get_app_state(request).authenticator
    try:
        access_level = authenticator.authenticate_token(request, token.strip().encode(), "form")
    except LoginThrottledError as error:
        response = render_login_form(
            request, next_url, posted_body, HTTPStatus.TOO_MANY_REQUESTS, str(error)
        )
        response.headers.update(error.headers)
        return response
    if not access_level:
        return render_login_form(
            request, next_url, posted_body, HTTPStatus.UNAUTHORIZED, "The token is not valid."
        )
    # End the browser's previous session, which would otherwise remain valid after a logout.
    authenticator.end_session(request)
    # Browsers treat `//name` and `/\name` as URLs of another site.
    is_local_url = next_url.startswith("/") and not next_url.startswith(("//", "/\\"))
    response = build_redirect(next_url if is_local_url else "/")
    if is_local_url and posted_body is not None:
        # The action is previewed again, since the user confirmed it before logging in.
        fields = [field for field in parse_qsl(posted_body) if field[0] != "dry_run"]
        response = render_page(request, "resume", next_url=next_url, fields=fields)
    response.set_cookie(
        get_cookie_name(request),
        authenticator.create_session(access_level),
        SESSION_SECONDS,
        secure=request.headers.get("Origin", "").startswith("https:"),
        httponly=True,
        samesite="lax",
    )
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    get_app_state(request).authenticator.end_session(request)
    response = build_redirect("/login")
    response.delete_cookie(get_cookie_name(request))
    return response


def render_login_form(
    request: Request,
    next_url: str,
    posted_body: str | None = None,
    status_code: int = HTTPStatus.OK,
    error: str | None = None,
) -> Response:
    """Render the form. `posted_body` is that of a request to `next_url` that needed the login."""
    return render_page(
        request,
        "login",
        status_code,
        next_url=next_url,
        posted_body=posted_body,
        error=error,
        is_token_generated=bool(get_app_state(request).authenticator.generated_token),
    )
