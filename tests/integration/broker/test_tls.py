"""Connections to a Redis broker that requires TLS and a password."""

from contextlib import closing

import pytest
from kombu.exceptions import OperationalError

from orchestrator.broker.broker import Broker
from orchestrator.broker.celery_config import create_celery_app
from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError, PreconditionError
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.tls_redis import SPECIAL_CHARACTER_PASSWORD, TlsRedisTestServer


@pytest.fixture(scope="module")
def tls_redis():
    with TlsRedisTestServer() as server:
        yield server


@pytest.fixture
def create_broker(tmp_path, monkeypatch):
    monkeypatch.setenv("BROKER_PASSWORD", SPECIAL_CHARACTER_PASSWORD)
    return lambda url: Broker(Project(tmp_path, broker=url), "test")


def connect_with_kombu(broker):
    with create_celery_app(broker) as app, app.connection_for_write() as connection:
        return connection.ensure_connection(max_retries=0).connected


def test_an_untrusted_certificate_stops_a_worker_and_starts_no_work(tmp_path, tls_redis):
    with closing(ProjectFixture(tmp_path, broker=tls_redis.url)) as project:
        project.environment["BROKER_PASSWORD"] = SPECIAL_CHARACTER_PASSWORD
        project.write_processes(build_process("a"))

        project.start("submit-batch", "processes").wait_for_output("add ?ssl_ca_certs=")
        error_output = project.run("worker", exit_code=3).stderr

        assert "certificate verify failed" in error_output
        assert "add ?ssl_ca_certs=" in error_output


@pytest.mark.parametrize(
    ("url_part", "replacement", "cause", "hint"),
    [
        ("?ssl_ca_certs", "#", "certificate verify failed", "private CA"),
        ("127.0.0.1", "localhost", "Hostname mismatch", "host name"),
        ("${BROKER_PASSWORD}", "wrong", "invalid username-password", "right password"),
        (":${BROKER_PASSWORD}@", "", "(?i)authenticat", "right password"),
    ],
)
def test_the_broker_check_and_kombu_both_report_the_tls_or_password_error(
    url_part, replacement, cause, hint, tls_redis, create_broker
):
    broker = create_broker(
        f"{tls_redis.url}?ssl_ca_certs={tls_redis.ca_path}".replace(url_part, replacement)
    )

    with pytest.raises(PreconditionError, match=f"{cause}.*{hint}"):
        broker.server.check_configuration()
    with pytest.raises(OperationalError, match=cause):
        connect_with_kombu(broker)


@pytest.mark.parametrize(
    "query", ["ssl_cert_reqs=CERT_NONE", "ssl_check_hostname=false&ssl_ca_certs={}"]
)
def test_verification_can_be_disabled_explicitly(query, tls_redis, create_broker):
    url = tls_redis.url.replace("127.0.0.1", "localhost")
    broker = create_broker(f"{url}?{query.format(tls_redis.ca_path)}")

    with broker.redis as client:
        assert client.ping()
    assert connect_with_kombu(broker)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://cache?ssl_cert_reqs=required", "must start with rediss://"),
        ("rediss://cache?ssl_ca_cert=ca.pem", "unknown option.*ssl_ca_certs"),
        ("rediss://cache?ssl_ca_certs=ca.pem", "ca.pem, which is not a file"),
        ("rediss://cache?ssl_check_hostname=flase", "must be true or false"),
        ("rediss://:se/cret@cache", "not valid"),
    ],
)
def test_an_invalid_broker_url_is_explained(url, message, create_broker):
    with pytest.raises(InvalidInputError, match=message):
        create_broker(url)


def test_a_ca_without_a_key_usage_is_named_as_the_cause(create_broker):
    with (
        TlsRedisTestServer(ca_options=()) as server,
        pytest.raises(PreconditionError, match="keyUsage="),
    ):
        create_broker(f"{server.url}?ssl_ca_certs={server.ca_path}").server.check_configuration()
