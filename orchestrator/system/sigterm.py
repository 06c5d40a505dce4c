"""Functions that change how this process handles SIGTERM. Call them only on the main thread."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def ignore_sigterm() -> Iterator[None]:
    # Not SIG_IGN, which child processes would inherit.
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def interrupt_on_sigterm() -> None:
    """Make SIGTERM raise KeyboardInterrupt."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
