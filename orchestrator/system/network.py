"""TCP addresses, listening sockets and socket descriptors."""

import os
import stat
from contextlib import suppress
from ipaddress import ip_address
lazy import socket


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`.

    Other names are not resolved, because the address that they resolve to can change.
    """
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def format_address(address: str, port: int) -> str:
    """Return `ADDRESS:PORT`, with an IPv6 address in brackets."""
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def open_tcp_listener(address: str, port: int) -> socket.socket:
    """Return a socket that listens on `address` and `port`. Raise OSError if it cannot bind."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family)
    # Accepted connections inherit TCP_NODELAY. Without it, the body of a short response is sent 40
    # ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def duplicate_socket(descriptor: int) -> socket.socket:
    """Return a socket for a copy of `descriptor`, which stays valid if the original is closed."""
    return socket.socket(fileno=os.dup(descriptor))


def list_open_sockets() -> dict[int, int]:
    """Return a descriptor for each socket that this process has open, by inode."""
    descriptors_by_inode = {}
    for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
        with suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISSOCK(status.st_mode):
                descriptors_by_inode[status.st_ino] = descriptor
    return descriptors_by_inode
