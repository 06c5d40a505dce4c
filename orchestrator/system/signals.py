"""Dispatches termination signals: Ctrl-C, SIGTERM, and SIGHUP from a closed terminal."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


@contextmanager
def handle_termination_signals(
    on_first_signal: Callable[[], None], on_later_signal: Callable[[], None]
) -> Iterator[None]:
    """Call `on_first_signal` for the first signal in the block, and `on_later_signal` for the rest.

    The callbacks run on a separate thread, since Python runs no signal handler while the main
    thread is blocked in SQLite or an ODBC driver.
    """
    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    # Under `nohup`, SIGHUP stays ignored.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal_numbers.append(signal.SIGHUP)
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)

    def dispatch_signals() -> None:
        callback = on_first_signal
        while signal_byte := os.read(read_descriptor, 1):
            if signal_byte[0] in signal_numbers:
                callback()
                callback = on_later_signal
        os.close(read_descriptor)

    threading.Thread(target=dispatch_signals, daemon=True).start()
    previous_descriptor = signal.set_wakeup_fd(write_descriptor)
    previous_handlers = {
        number: signal.signal(number, lambda *_: None) for number in signal_numbers
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(previous_descriptor)
        os.close(write_descriptor)


def write_notice(text: str) -> None:
    """Write `text` to standard error without `print`, whose lock the main thread may hold."""
    with suppress(OSError):
        os.write(2, f"\n{text}\n".encode())
