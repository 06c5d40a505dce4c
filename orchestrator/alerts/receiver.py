"""One receiver of alerts, reached through Apprise."""

import logging
import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future

lazy import apprise
lazy from apprise.conversion import convert_between

from orchestrator.config.variables import expand_url
from orchestrator.model.errors import InvalidInputError

#: A slow receiver already has the message, so an early timeout would send it twice.
_READ_TIMEOUT_SECONDS = 60
#: The timeout of a whole message, since a response that arrives a few bytes at a time never reaches
#: the read timeout.
SEND_TIMEOUT_SECONDS = 90
#: For the markup that Apprise puts around a title that it merges into the body.
_TITLE_MARKUP_LENGTH = 24


def format_receiver_name(number: int, template: str) -> str:
    """Return the name of the receiver at position `number`. Only its URL's scheme is no secret."""
    scheme = re.match(r"(\w+)://", expand_url(template, keep_unset=True))
    return f"Receiver {number} ({scheme[1]})" if scheme else f"Receiver {number}"


class AlertReceiver:
    def __init__(self, template: str) -> None:
        # Apprise's log messages can quote the URL. The result of a send also has them, and
        # they are masked there.
        logging.getLogger("apprise").propagate = False
        self._service: apprise.NotifyBase | None = None
        self._url_error = "Apprise does not accept its URL. Correct it under [alerts]."
        try:
            url = expand_url(template)
        except InvalidInputError as error:
            self._url_error = str(error)
            return
        # With a timeout, Apprise sends from a thread pool that all receivers share, and that the
        # interpreter joins at exit.
        self._asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
        self._service = apprise.Apprise.instantiate(url, self._asset)
        if self._service is not None:
            if "rto=" not in url:
                self._service.socket_read_timeout = _READ_TIMEOUT_SECONDS
            if "overflow=" not in url:
                self._service.overflow_mode = apprise.OverflowMode.SPLIT

    def can_fit(self, title: str, body: str) -> bool:
        """Return whether `title` and `body` fit the receiver's size limit, in bytes."""
        service = self._service
        if service is None or service.overflow_mode != apprise.OverflowMode.SPLIT:
            return True
        if 0 < service.body_max_line_count <= body.count("\n"):
            return False
        return all(
            len(text.encode()) + _TITLE_MARKUP_LENGTH <= service.body_maxlen
            for text in _iterate_conversions(service, f"{title}\n{body}")
        )

    def send_message(self, title: str, body: str) -> str | None:
        """Send `title` and `body`. Return the error message, or None on success."""
        service = self._service
        if service is None:
            return self._url_error
        result_future: Future[str | None] = Future()

        def notify_service() -> None:
            with apprise.Apprise(service, self._asset).notify(
                body, title, apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT
            ) as result:
                reasons = " ".join(entry.message for entry in result.logs())
                result_future.set_result(
                    None if result else reasons or "The receiver rejected the message."
                )

        threading.Thread(target=notify_service, daemon=True).start()
        try:
            reason = result_future.result(SEND_TIMEOUT_SECONDS)
        except TimeoutError:
            reason = f"It did not answer within {SEND_TIMEOUT_SECONDS} s."
        return reason and f"{service.service_name}: {reason}"


def _iterate_conversions(service: apprise.NotifyBase, text: str) -> Iterator[str]:
    """Yield `text`, and each form of it that Apprise compares with the size limit of `service`."""
    yield text
    source_format = apprise.NotifyFormat.TEXT
    target_format = service.resolve_format(source_format)
    text = convert_between(source_format, target_format, text)  # type: ignore[no-untyped-call]
    yield text
    # A service can escape further characters, as Slack does `&`.
    yield service.dialect_convert(text, target_format)
