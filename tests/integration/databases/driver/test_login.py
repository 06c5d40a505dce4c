"""The login that the driver sends for a URL."""

import socket
from unittest.mock import Mock

from sqlalchemy import make_url

from orchestrator.databases import get_database
from orchestrator.databases.odbc_connection import OdbcConnection


def open_session(url):
    return get_database("mssql").open_internal_session(make_url(url))


def test_an_authentication_method_is_not_combined_with_a_trusted_connection(tds_server):
    """Check that a URL with `Authentication` logs in as the user in its `UID`.

    SqlPassword represents the methods that contact an identity service.
    """
    url = tds_server.build_url(login="", Authentication="SqlPassword", UID="etl", PWD="Secret-1")

    with open_session(url):
        assert [session.login["user"] for session in tds_server.sessions] == ["etl"]


def test_the_driver_does_not_offer_to_reconnect(tds_server):
    with (
        open_session(tds_server.build_url()),
        open_session(tds_server.build_url(ConnectRetryCount=1)),
    ):
        assert [s.login["can_recover_session"] for s in tds_server.sessions] == [False, True]


def test_mars_is_turned_off(tds_server):
    with open_session(tds_server.build_url(MARS_Connection="yes")):
        assert not tds_server.sessions[0].has_requested_mars


def test_a_file_based_driver_does_not_adopt_another_threads_socket(monkeypatch):
    other_sockets = []

    def connect_to_file(*_, **__):
        other_sockets.extend(socket.socketpair())
        other_sockets.pop().close()
        return Mock()

    monkeypatch.setattr("pyodbc.connect", connect_to_file)

    connection = OdbcConnection("DRIVER=SQLite3;Database=a.db")

    with other_sockets[0]:
        assert (len(other_sockets), connection._socket) == (1, None)
