"""Packs a burst of alerts into messages that fit a receiver's size limit."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from orchestrator.alerts.pages import ALERTS_PAGE
from orchestrator.config.project import Project
from orchestrator.config.variables import VARIABLE_PATTERN, expand_variables
from orchestrator.model.log_values import sanitize_text
from orchestrator.store.alerts import Alert

_MAX_LISTED_COUNT = 20
_MIN_CAUSE_LENGTH = 200


class AlertMessage(NamedTuple):
    #: How many consecutive alerts of the burst it delivers.
    alert_count: int
    title: str
    body: str


def build_messages(
    project: Project, burst: Sequence[Alert], can_fit: Callable[[str, str], bool]
) -> Iterator[AlertMessage]:
    """Yield the messages for `burst`, sized so that `can_fit(title, body)` is true.

    `burst` is split only between alerts, so that delivery is tracked per alert. An alert
    that does not fit in a message by itself has its cause truncated.
    """
    listed = list(burst[:_MAX_LISTED_COUNT])
    unlisted_count = len(burst) - len(listed)
    while listed:
        for count in range(len(listed), 0, -1):
            trailing_count = unlisted_count if count == len(listed) else 0
            message = _build_message(project, listed[:count], trailing_count)
            if can_fit(message.title, message.body):
                break
        else:
            message = _build_shortened_message(project, listed[0], trailing_count, can_fit)
        yield message
        del listed[: message.alert_count]


def build_test_message(project: Project) -> AlertMessage:
    body = f"This receiver works.{_format_link(project, ALERTS_PAGE)}"
    return AlertMessage(0, _format_title(project, "A test of alerts"), body)


def _build_shortened_message(
    project: Project, alert: Alert, unlisted_count: int, can_fit: Callable[[str, str], bool]
) -> AlertMessage:
    """Return a message with the cause of `alert` truncated to satisfy `can_fit`.

    The cause is not truncated below `_MIN_CAUSE_LENGTH`. If the message still exceeds the
    receiver's size limit, Apprise splits the text.
    """

    def build_truncated_message(length: int) -> AlertMessage:
        return _build_message(
            project, [alert._replace(cause=sanitize_text(alert.cause, length))], unlisted_count
        )

    lengths = range(len(alert.cause))
    excessive_length = bisect_left(
        lengths, True, key=lambda n: not can_fit(*build_truncated_message(n)[1:])
    )
    return build_truncated_message(max(excessive_length - 1, _MIN_CAUSE_LENGTH))


def _build_message(project: Project, listed: Sequence[Alert], unlisted_count: int) -> AlertMessage:
    paragraphs = [
        f"{alert.title}: {alert.cause}{_format_link(project, alert.page_path or ALERTS_PAGE)}"
        for alert in listed
    ]
    if unlisted_count:
        link = _format_link(project, ALERTS_PAGE)
        paragraphs.append(f"And {unlisted_count:,} more. See: orchestrator alerts{link}")
    paragraphs += dict.fromkeys(alert.hint for alert in listed)
    alert_count = len(listed) + unlisted_count
    others = f", and {alert_count - 1:,} more" if alert_count > 1 else ""
    title = _format_title(project, listed[0].title + others)
    return AlertMessage(alert_count, title, "\n\n".join(paragraphs))


def _format_title(project: Project, title: str) -> str:
    return f"[{project.environment}] {title}" if project.environment else title


def _format_link(project: Project, path: str) -> str:
    """Return a line with the URL of the page `path`, or "" if the dashboard's URL is unknown."""
    url = expand_variables(project.dashboard_url or "", keep_unset=True)
    return f"\n{url.rstrip('/')}{path}" if url and not VARIABLE_PATTERN.search(url) else ""
