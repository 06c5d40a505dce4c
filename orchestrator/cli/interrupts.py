"""Handles interrupts: the first shuts a command down gracefully, and the second aborts it."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from orchestrator.model.errors import PreconditionError
from orchestrator.system.signals import handle_termination_signals, write_notice
lazy from orchestrator.store.watchdog import get_longest_wait_seconds

#: After the second signal, the program exits if a store call lasts this long.
_STORE_TIMEOUT_SECONDS = 3
_POLL_INTERVAL_SECONDS = 0.1
_SHOW_CURSOR = "\x1b[?25h"


def handle_interrupts(
    shut_down: Callable[[], None], notice: str, abort: Callable[[], None]
) -> AbstractContextManager[None]:
    """Call `shut_down` and print `notice` on the first interrupt. Call `abort` on later ones."""

    def handle_first_signal() -> None:
        shut_down()
        write_notice(f"{notice} Interrupt again to exit immediately.")

    def handle_later_signal() -> None:
        abort()
        threading.Thread(target=_exit_if_store_is_blocked, daemon=True).start()

    return handle_termination_signals(handle_first_signal, handle_later_signal)


def _exit_if_store_is_blocked() -> None:
    """Exit the program once a store call has blocked for `_STORE_TIMEOUT_SECONDS`.

    Local handlers stop when their pipes close.
    """
    while get_longest_wait_seconds() < _STORE_TIMEOUT_SECONDS:
        time.sleep(_POLL_INTERVAL_SECONDS)
    write_notice(
        f"{_SHOW_CURSOR * os.isatty(2)}The store is locked or does not respond. Local work is "
        "being stopped, without a record. Run `orchestrator stop` once the store is available."
    )
    os._exit(PreconditionError.exit_code)
