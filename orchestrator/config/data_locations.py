"""Computes digests of database locations, to detect machines whose settings differ."""

import re
from functools import cache
from hashlib import sha256
from urllib.parse import unquote_plus

from orchestrator.config.project import Project
from orchestrator.config.variables import expand_url
from orchestrator.model.names import normalize_name

_LOGIN = re.compile(r"(?<=://)[^?]*@")
_LOOPBACK = re.compile(r"\b127\.0\.0\.1\b|\[::1\]")
_DRIVER = re.compile(r"^(\w+)\+\w+(?=://)")
#: The options of a URL or an ODBC connection string that choose a server, database or schema.
_LOCATION_OPTION = re.compile(
    r"(?:^|[&;=])\s*(host|port|server|servername|address|service|dsn|dbname|database|dbq|options)"
    r"\s*=\s*([^&;]*)",
    re.IGNORECASE,
)


def get_location_digests(project: Project) -> dict[str, str]:
    """Return a digest for each connection and target group, by its name in lower case.

    Logins, drivers and the values of `${NAME}` are omitted, since machines may differ in those.
    """
    digests = {normalize_name(name): _digest_url(url) for name, url in project.connections.items()}
    for name, group in project.target_groups.items():
        rules = [
            [(digests[normalize_name(rule.connection)], rule.databases) for rule in rules]
            for rules in (group.include, group.exclude)
        ]
        digests[normalize_name(name)] = _digest_text(repr(rules))
    return digests


def get_database_digests(project: Project) -> dict[str, str]:
    """Return a digest for each connection by name, with this machine's values of `${NAME}`."""
    return {
        name: _digest_url(_LOOPBACK.sub("localhost", expand_url(url, keep_unset=True)))
        for name, url in project.connections.items()
    }


@cache
def _digest_url(template: str) -> str:
    address, _, query = _LOGIN.sub("", _DRIVER.sub(r"\1", template)).partition("?")
    options = _LOCATION_OPTION.findall(unquote_plus(query))
    return _digest_text(repr((address, sorted((name.lower(), value) for name, value in options))))


def _digest_text(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]
