"""The address of the peers' servers, and a readiness check."""

from contextlib import closing
from http.client import HTTPConnection, HTTPException

LOOPBACK = "127.0.0.1"


def is_http_ready(port: int, path: str) -> bool:
    try:
        with closing(HTTPConnection(LOOPBACK, port, timeout=2)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except OSError, HTTPException:
        return False
