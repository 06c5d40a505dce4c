"""Connects to the Redis of the `broker` setting, and explains its errors."""

import ssl
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from redis import Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry

from orchestrator.config.variables import expand_url
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.formatting import collapse_whitespace

# Well above a worker's one-second blocking read. Without a timeout, a request to an unresponsive
# Redis would block forever.
SOCKET_TIMEOUT_SECONDS = 3
REDIS_ERRORS = (RedisError, OSError)

_FILE_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTION_VALUES: dict[str, dict[str, object]] = {
    "ssl_cert_reqs": {"required": ssl.CERT_REQUIRED, "none": ssl.CERT_NONE},
    "ssl_check_hostname": {"true": True, "false": False},
}
_LOGIN_HINT = "Put the right password in its URL, as in redis://:${BROKER_PASSWORD}@HOST:6379/0."
_CLUSTER_HINT = "It runs in cluster mode, which Celery does not support. Use a standalone Redis."
_REPLICA_HINT = "It is a read-only replica. Put the primary's address in its URL."
#: Two keys in different hash slots. They are never created.
_PROBE_KEYS = ("orchestrator:probe:1", "orchestrator:probe:2")
#: Permanent errors. They are matched by text, since redis-py and kombu both wrap the cause.
_HINTS_BY_ERROR_TEXT = {
    "mismatch, certificate": "Use a host name in its URL that its certificate lists.",
    "certificate has expired": "Renew its certificate.",
    "key usage extension": "Issue the CA's certificate again, with keyUsage=critical,keyCertSign.",
    "key identifier": "Issue the certificates again, with subject and authority key identifiers.",
    "certificate verify failed": "If a private CA signed its certificate, add "
    "?ssl_ca_certs=/path/to/ca.pem to its URL.",
    "no certificate or crl found": "Give ssl_ca_certs a file in PEM format.",
    "certificate required": "Add ssl_certfile and ssl_keyfile to its URL.",
    "invalid username-password": _LOGIN_HINT,
    "authentication required": _LOGIN_HINT,
    "client already authenticated": _LOGIN_HINT,
    "in cluster mode": _CLUSTER_HINT,
    "the cluster is down": _CLUSTER_HINT,
    "hash slot": _CLUSTER_HINT,
    "same slot": _CLUSTER_HINT,
    "read only replica": _REPLICA_HINT,
    "link with master is down": _REPLICA_HINT,
}


class RedisEndpoint:
    """A parsed broker URL with its TLS settings. Kombu's parsing would not verify certificates."""

    def __init__(self, template: str, root: Path) -> None:
        try:
            parts = urlsplit(expand_url(template))
            port, database_number = parts.port or 6379, int(parts.path.strip("/") or 0)
            if parts.scheme not in ("redis", "rediss") or not parts.hostname:
                raise ValueError("not the address of a Redis")
        except ValueError:
            # The message omits the URL, which may contain a password.
            raise InvalidInputError(
                "The broker's URL is not valid. Write it as redis://HOST:6379/0, or with rediss:// "
                "for TLS. Give a password with special characters as ${NAME}."
            ) from None
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        #: Without the login.
        self.name = f"{host}:{port}"
        # Escaped again, since kombu would treat a semicolon as the start of another URL.
        login = ":".join(quote(unquote(p or ""), safe="") for p in (parts.username, parts.password))
        self.url = (
            f"{parts.scheme}://{'' if login == ':' else login + '@'}{self.name}/{database_number}"
        )
        #: Empty without TLS.
        self.tls: dict[str, Any] = {}
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        if options.keys() - {*_FILE_OPTIONS, *_OPTION_VALUES}:
            known = ", ".join((*_FILE_OPTIONS, *_OPTION_VALUES))
            raise InvalidInputError(
                f"The broker's URL has an unknown option. It can have: {known}."
            )
        if parts.scheme == "rediss":
            self.tls = _parse_tls_settings(options, root)
        elif options:
            raise InvalidInputError(
                "The broker's URL has TLS options, so it must start with rediss://."
            )

    def create_client(self) -> Redis:
        return Redis.from_url(
            self.url,
            socket_timeout=SOCKET_TIMEOUT_SECONDS,
            socket_connect_timeout=SOCKET_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
            **self.tls,
        )

    def probe_writes(self) -> None:
        """Raise RedisError if Redis is unreachable, a cluster or a replica. Change no key."""
        with self.create_client() as client:
            try:
                client.delete(*_PROBE_KEYS)
            except ResponseError as error:
                # An ACL may deny these keys and allow the installation's.
                if _find_hint(error):
                    raise

    def check_configuration(self) -> None:
        """Probe Redis, and raise PreconditionError if the error is permanent.

        A transient error is ignored, since a service waits for an outage to end.
        """
        try:
            self.probe_writes()
        except RedisError as error:
            if _find_hint(error):
                raise self.build_unavailable_error(error) from None

    def build_unavailable_error(self, error: Exception) -> PreconditionError:
        default_hint = " Check that Redis 6.2 or later runs there, and whether it needs rediss://."
        hint = "" if _find_hint(error) else default_hint
        return PreconditionError(
            f"Cannot use the broker ({self.name}): {describe_broker_error(error)}{hint}"
        )


def describe_broker_error(error: Exception) -> str:
    """Return the message of `error`, with a hint if it is permanent."""
    return f"{collapse_whitespace(error).rstrip('.')}. {_find_hint(error)}".rstrip()


def _find_hint(error: Exception) -> str:
    return next(
        (
            hint
            for error_text, hint in _HINTS_BY_ERROR_TEXT.items()
            if error_text in str(error).lower()
        ),
        "",
    )


def _parse_tls_settings(options: dict[str, str], root: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    for name, value in options.items():
        if name in _FILE_OPTIONS:
            if not (path := root / value).is_file():
                raise InvalidInputError(
                    f"{name} in the broker's URL names {path}, which is not a file."
                )
            settings[name] = str(path)
        # Also accept Celery's spelling, such as CERT_REQUIRED.
        elif (choice := value.lower().removeprefix("cert_")) in _OPTION_VALUES[name]:
            settings[name] = _OPTION_VALUES[name][choice]
        else:
            raise InvalidInputError(
                f"{name} in the broker's URL must be {' or '.join(_OPTION_VALUES[name])}."
            )
    if settings["ssl_cert_reqs"] == ssl.CERT_NONE:
        settings["ssl_check_hostname"] = False
    return settings
