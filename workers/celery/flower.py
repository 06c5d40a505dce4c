"""Runs Flower, read-only and with authentication."""

import logging
from typing import Any

from flower.app import Flower
from flower.options import options
from flower.urls import settings
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import PeriodicCallback

from orchestrator.broker.broker import Broker
from orchestrator.broker.celery_config import create_celery_app
from orchestrator.config.access import print_login_link
from orchestrator.config.project import Project
from orchestrator.model.errors import PreconditionError
from orchestrator.store import lease
from orchestrator.store.store import Store
from orchestrator.system.network import format_address
from orchestrator.system.sigterm import interrupt_on_sigterm
from workers.celery.flower_auth import LOGIN_PATH, FlowerAuthenticator, FlowerResponseHandler
from workers.celery.flower_tasks import OfflineTaskResolver, copy_error_to_result

log = logging.getLogger(__name__)

_RESOLVE_INTERVAL_MS = 1000


class _AuthenticatedFlower(Flower):  # type: ignore[misc]
    def __init__(self, authenticator: FlowerAuthenticator, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._authenticator = authenticator

    def find_handler(self, request: HTTPServerRequest, **arguments: Any) -> Any:
        """Authenticate every request, including those for pages that a later Flower adds."""
        if response := self._authenticator.authenticate_request(request):
            return self.get_handler_delegate(request, FlowerResponseHandler, {"response": response})
        return super().find_handler(request, **arguments)


def serve(project: Project, store: Store, address: str, port: int) -> None:
    """Run Flower on `address` and `port` until it is interrupted."""
    authenticator = FlowerAuthenticator(address, project.root)
    with store.connect() as connection:
        broker = Broker(project, lease.get_installation_id(connection))
    store.disconnect()
    broker.server.check_configuration()
    # Set here and not through Flower's command, which would let an unrelated flowerconfig.py or
    # FLOWER_ADDRESS expose Flower to the network.
    options.address, options.port, options.read_only = address, port, True
    options.basic_auth = [authenticator.internal_login]
    options.enable_events = False
    options.tasks_columns = "name,uuid,args,state,result,started,runtime,worker"
    options.format_task = copy_error_to_result
    flower = _AuthenticatedFlower(
        authenticator, capp=create_celery_app(broker), options=options, **settings
    )
    endpoint = format_address(address, port)
    try:
        flower.start_http_server()
    except OSError as error:
        raise PreconditionError(
            f"Flower cannot listen on {endpoint}: {error.strerror}. Change --port or --address."
        ) from None
    if authenticator.generated_login:
        print_login_link(f"http://{authenticator.generated_login}@{endpoint}{LOGIN_PATH}")
    log.info("Flower is at http://%s/", endpoint)
    PeriodicCallback(OfflineTaskResolver(flower, store).resolve_tasks, _RESOLVE_INTERVAL_MS).start()
    interrupt_on_sigterm()
    try:
        flower.start()
    except KeyboardInterrupt:
        pass
    finally:
        flower.stop()
