"""Marks a program and its descendants with the handler and the execution that started them.

The primary mark is a pair of environment variables, but a daemon that sets its title overwrites its
environment. Linux does not enforce RLIMIT_LOCKS and preserves it across fork and exec, so its soft
limit holds a second copy.
"""

import resource
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

EXECUTION_VARIABLE = "SPROCKIT_EXECUTION_ID"
HANDLER_VARIABLE = "SPROCKIT_HANDLER"
#: Each reusable Python interpreter starts with one of these labels in place of an execution id.
INTERPRETER_LABELS = range(0, -(2**31), -1)

_RLIMIT_LOCKS = 10
_LABEL_RANGE = 2**32


def set_marker(pid: int, handler_name: str, label: int) -> None:
    """Mark process `pid` with `handler_name` and `label`.

    `label` is an execution id or an interpreter label. Do nothing if the platform is not
    Linux, or if the hard RLIMIT_LOCKS limit is lower than the marker value.
    """
    if sys.platform == "linux":
        marker = _hash_name(handler_name) * _LABEL_RANGE + label + _LABEL_RANGE // 2
        with suppress(OSError, ValueError):
            hard_limit = resource.prlimit(pid, _RLIMIT_LOCKS)[1]
            resource.prlimit(pid, _RLIMIT_LOCKS, (marker, hard_limit))


@contextmanager
def mark_children(handler_name: str, label: int) -> Iterator[None]:
    """Mark the programs started in the `with` block with `handler_name` and `label`."""
    if sys.platform != "linux":
        yield
        return
    previous_limits = resource.getrlimit(_RLIMIT_LOCKS)
    set_marker(0, handler_name, label)
    try:
        yield
    finally:
        resource.setrlimit(_RLIMIT_LOCKS, previous_limits)


def read_label(pid: int, handler_name: str) -> int | None:
    """Return the label with which `handler_name` has marked process `pid`, or None."""
    if sys.platform == "linux":
        name_hash, label = divmod(resource.prlimit(pid, _RLIMIT_LOCKS)[0], _LABEL_RANGE)
        if name_hash == _hash_name(handler_name):
            return label - _LABEL_RANGE // 2
    return None


def _hash_name(handler_name: str) -> int:
    """Return a 30-bit hash of `handler_name`.

    The highest bit is set, so that a marker never equals an ordinary resource limit.
    """
    return zlib.crc32(handler_name.encode()) >> 3 | 1 << 29
