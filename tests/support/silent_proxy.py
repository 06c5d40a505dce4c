"""A loopback TCP proxy whose connections can hang: they stay open, and forward no data."""

import socket
import threading
from contextlib import suppress


class HangInjectionProxy:
    """A TCP proxy to `backend_port`, whose connections can be made to hang.

    A change of `backend_port` applies to later connections.
    """

    def __init__(self, backend_port):
        self.backend_port = backend_port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._is_hanging = False
        #: The sockets of each connection, and whether it is silent.
        self._is_silent_by_link = {}

    def __enter__(self):
        threading.Thread(target=self._accept_clients, daemon=True).start()
        return self

    def __exit__(self, *_):
        _close_sockets([self._listener])
        self.close_connections()

    def hang(self):
        """Make open connections hang permanently, and also any that are opened before `resume`."""
        with self._lock:
            self._is_hanging = True
            self._is_silent_by_link = dict.fromkeys(self._is_silent_by_link, True)

    def resume(self):
        """Forward new connections. Connections that already hang are unaffected."""
        self._is_hanging = False

    def close_connections(self, *, only_silent=False):
        with self._lock:
            links = [
                link
                for link, is_silent in self._is_silent_by_link.items()
                if is_silent or not only_silent
            ]
        for link in links:
            self._close_link(link)

    def _accept_clients(self):
        with suppress(OSError):
            while True:
                self._open_link(self._listener.accept()[0])

    def _open_link(self, client):
        try:
            backend = socket.create_connection(("127.0.0.1", self.backend_port))
        except OSError:
            client.close()
            return
        link = client, backend
        with self._lock:
            self._is_silent_by_link[link] = self._is_hanging
        for source, destination in (link, link[::-1]):
            # The other direction's thread may have closed the link already.
            with suppress(OSError):
                destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            arguments = link, source, destination
            threading.Thread(target=self._forward_data, args=arguments, daemon=True).start()

    def _forward_data(self, link, source, destination):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self._is_silent_by_link.get(link):
                    destination.sendall(data)
        # A silent connection does not forward a close either.
        if not self._is_silent_by_link.get(link):
            self._close_link(link)

    def _close_link(self, link):
        with self._lock:
            is_open = self._is_silent_by_link.pop(link, None) is not None
        if is_open:
            _close_sockets(link)


def _close_sockets(sockets):
    for open_socket in sockets:
        # Closing alone would not wake a thread that is blocked on it.
        with suppress(OSError):
            open_socket.shutdown(socket.SHUT_RDWR)
        open_socket.close()
