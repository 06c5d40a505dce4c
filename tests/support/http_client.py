"""An HTTP client for the dashboard and Flower, which only connects to 127.0.0.1."""

import http.client
from base64 import b64encode
from contextlib import closing
from typing import NamedTuple


class HttpResponse(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


def send_request(port, path, login=None, method="GET", body=None, **headers):
    """Request `path` from 127.0.0.1:`port`, and return the response.

    A Host header does not change the address. `login` has the form USER:PASSWORD.
    """
    if login:
        headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return HttpResponse(response.status, response.headers, response.read().decode())
