"""Expands `${NAME}` in settings from the environment, at the time of use."""

import os
import re
from urllib.parse import quote

from orchestrator.model.errors import InvalidInputError
lazy from orchestrator.system.identity import get_host_name

VARIABLE_PATTERN = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")

#: Splits a URL into its scheme, its login, its address and its query. A password can contain `/`.
_URL_PARTS = re.compile(
    r"(?:([^:/]+://)([^/]*@|[^:/]*:(?!(?:\d+|\$\{\w+\})[/?])[^@]*@)?)?([^?]*)(.*)", re.DOTALL
)


def _get_value(match: re.Match[str]) -> str:
    try:
        return os.environ[match[1]]
    except KeyError:
        raise InvalidInputError(
            f"The settings use {match[0]}, but the environment variable {match[1]} is not set on "
            f"{get_host_name()}. Set it there."
        ) from None


def _get_value_if_set(match: re.Match[str]) -> str:
    return os.environ.get(match[1], match[0])


def expand_variables(text: str, *, keep_unset: bool = False) -> str:
    """Return `text` with each `${NAME}` replaced by that environment variable's value.

    An unset variable raises InvalidInputError, or stays unexpanded if `keep_unset` is true.
    """
    return VARIABLE_PATTERN.sub(_get_value_if_set if keep_unset else _get_value, text)


def expand_url(template: str, *, keep_unset: bool = False) -> str:
    """Return the URL `template` with each `${NAME}` expanded.

    Values in the login and the query are percent-encoded, so a password can contain any character.
    """
    get_value = _get_value_if_set if keep_unset else _get_value

    def get_escaped_value(match: re.Match[str]) -> str:
        return quote(get_value(match), safe="")

    parts = _URL_PARTS.fullmatch(template)
    assert parts, "every part of the pattern is optional"
    getters = get_value, get_escaped_value, get_value, get_escaped_value
    return "".join(map(VARIABLE_PATTERN.sub, getters, parts.groups(""), strict=True))
