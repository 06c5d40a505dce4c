"""Polling of descriptors, and Unix sockets."""

import socket
from pathlib import Path

import pytest

from orchestrator.system.polling import DescriptorPoller, wait_for_descriptor
from orchestrator.system.unix_sockets import PrivateSocketFile, connect_unix_socket


@pytest.fixture
def socket_pair():
    reader, writer = socket.socketpair()
    with reader, writer:
        yield reader, writer


@pytest.fixture
def socket_file():
    socket_file = PrivateSocketFile("test")
    yield socket_file
    socket_file.remove_directory()


def test_a_poller_returns_only_readable_descriptors(socket_pair):
    reader, writer = socket_pair
    poller = DescriptorPoller()
    poller.register(reader.fileno())
    poller.register(writer.fileno())

    writer.send(b"x")

    assert poller.wait_readable(5) == [reader.fileno()]


@pytest.mark.parametrize("or_writable", [True, False])
def test_an_idle_socket_is_ready_only_for_writing(socket_pair, or_writable):
    assert wait_for_descriptor(socket_pair[0].fileno(), 0, or_writable=or_writable) is or_writable


def test_a_removed_socket_file_can_be_bound_again(socket_file):
    socket_file.bind_listener()
    socket_file.remove_directory()
    assert not socket_file.is_bound

    with socket_file.bind_listener(), connect_unix_socket(socket_file.address, 0):
        assert Path(socket_file.address).parent.stat().st_mode & 0o777 == 0o700


def test_connecting_to_an_unbound_address_fails_at_the_timeout(socket_file):
    with pytest.raises(FileNotFoundError):
        connect_unix_socket(socket_file.address, 0)
