"""Waits for file descriptors with poll(2), which unlike select(2) accepts any descriptor number."""

import select


class DescriptorPoller:
    """A set of descriptors that can be waited on together."""

    def __init__(self) -> None:
        self._poll = select.poll()

    def register(self, descriptor: int) -> None:
        self._poll.register(descriptor, select.POLLIN)

    def unregister(self, descriptor: int) -> None:
        self._poll.unregister(descriptor)

    def wait_readable(self, timeout_seconds: float) -> list[int]:
        """Return the readable or closed descriptors, or an empty list after `timeout_seconds`."""
        return [descriptor for descriptor, _ in self._poll.poll(timeout_seconds * 1000)]


def wait_for_descriptor(
    descriptor: int, timeout_seconds: float | None = None, *, or_writable: bool = False
) -> bool:
    """Return whether `descriptor` becomes readable or closed within `timeout_seconds`.

    With `or_writable`, also return True as soon as `descriptor` is writable.
    """
    poll = select.poll()
    poll.register(descriptor, select.POLLIN | (select.POLLOUT if or_writable else 0))
    return bool(poll.poll(None if timeout_seconds is None else timeout_seconds * 1000))
