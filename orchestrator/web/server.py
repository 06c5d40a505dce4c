"""Builds the FastAPI application, and serves it with Uvicorn."""

import gc
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from orchestrator import __version__
from orchestrator.config.access import print_login_link
from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.errors import OrchestratorError, PreconditionError
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports.batch_status import find_batch_report
from orchestrator.operations.reports.lineage import list_resources
from orchestrator.services.batch_supervisor import BatchSupervisor
from orchestrator.store.definition_cache import set_graph_cache_size
from orchestrator.store.store import Store
from orchestrator.system.network import format_address, open_tcp_listener
from orchestrator.web.auth import DashboardAuthenticator, ReadOnlyTokenError, require_write_access
from orchestrator.web.dependencies import AppState
from orchestrator.web.middleware import enforce_security
from orchestrator.web.rendering import get_error_status, render_error
from orchestrator.web.routes import actions, analysis, api, batches, login, metrics
from orchestrator.web.routes import project as project_routes

log = logging.getLogger(__name__)

_SHUTDOWN_TIMEOUT_SECONDS = 10
_GRAPH_CACHE_SIZE = 8


class DashboardServer:
    """The HTTP server of `orchestrator serve`."""

    def __init__(
        self, project: Project, store: Store, authenticator: DashboardAuthenticator
    ) -> None:
        set_graph_cache_size(_GRAPH_CACHE_SIZE)
        settings = SettingsReloader(project)
        self._app_state = AppState(settings, store, authenticator, BatchSupervisor(settings, store))
        config = uvicorn.Config(
            create_app(self._app_state),
            log_config=None,
            lifespan="off",
            ws="none",
            server_header=False,
            # Otherwise any local client could choose the address that events record for it.
            proxy_headers="FORWARDED_ALLOW_IPS" in os.environ,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._uvicorn = _UvicornServer(config)

    def run(self, address: str, port: int) -> None:
        """Serve requests until `shut_down` is called."""
        authority = format_address(address, port)
        try:
            listener = open_tcp_listener(address, port)
        except OSError as error:
            raise PreconditionError(
                f"The dashboard cannot listen on {authority}: {error.strerror}. "
                "Change --port or --address."
            ) from None
        if token := self._app_state.authenticator.generated_token:
            print_login_link(f"http://{authority}/login?token={token}")
        log.info("The dashboard is at http://%s/", authority)
        threading.Thread(target=self._warm_caches, daemon=True).start()
        try:
            with listener:
                self._uvicorn.run([listener])
        finally:
            self._app_state.supervisor.close()

    def shut_down(self) -> None:
        self._uvicorn.should_exit = True

    def abort(self) -> None:
        self._uvicorn.force_exit = True
        self._app_state.supervisor.abort()

    def _warm_caches(self) -> None:
        """Build the cached graphs, so that the first request does not wait for them."""
        with suppress(OrchestratorError):
            find_batch_report(self._app_state.project, self._app_state.store, BatchSelector())
            list_resources(self._app_state.project, self._app_state.store, "")
        # Otherwise a full garbage collection would traverse the caches during some requests.
        gc.freeze()


class _UvicornServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no handlers. The command handles signals, because it must also stop batches."""
        yield


def create_app(app_state: AppState) -> FastAPI:
    # FastAPI's own documentation pages are disabled, because they load scripts from a CDN.
    app = FastAPI(
        title="orchestrator",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.app_state = app_state
    app.middleware("http")(enforce_security)
    for module in (login, api, metrics, batches, analysis, project_routes):
        app.include_router(module.router)
    # Even the preview of an action may read the users' catalogs.
    app.include_router(actions.router, dependencies=[Depends(require_write_access)])
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))

    @app.exception_handler(OrchestratorError)
    def handle_operation_error(request: Request, error: OrchestratorError) -> Response:
        message = app_state.mask_secrets(str(error))
        return render_error(request, get_error_status(error, request), message)

    @app.exception_handler(ReadOnlyTokenError)
    def handle_read_only_error(request: Request, error: ReadOnlyTokenError) -> Response:
        return render_error(request, HTTPStatus.FORBIDDEN, str(error))

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        messages = (f"{detail['loc'][-1]}: {detail['msg']}." for detail in error.errors())
        return render_error(request, HTTPStatus.UNPROCESSABLE_ENTITY, "\n".join(messages))

    @app.exception_handler(HTTPException)
    def handle_http_error(request: Request, error: HTTPException) -> Response:
        status = HTTPStatus(error.status_code)
        return render_error(request, status, f"{status.description}.")

    return app
