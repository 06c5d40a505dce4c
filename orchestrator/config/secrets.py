"""Finds secrets in the settings and definitions, and masks them in recorded or displayed text."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, unquote_plus

from orchestrator.config.credential_patterns import (
    MASK,
    RANDOM_KEY,
    SECRET_WORD,
    find_credentials,
    is_reference,
    mask_credentials,
)
from orchestrator.config.escaped_secrets import compile_secret_pattern, get_max_escaped_length
from orchestrator.config.project import Project
from orchestrator.config.variables import VARIABLE_PATTERN, expand_url, expand_variables
from orchestrator.model.kinds import PackageOptions, PropertyOverride
from orchestrator.model.process import Definition

_SECRET_NAME = rf"{SECRET_WORD}|pass(?:\b|_)"
_SECRET_OPTION = re.compile(
    rf"(?:{_SECRET_NAME})\w*=(?:\{{((?:[^}}]|\}}\}})*)\}}|([^;&]*))", re.IGNORECASE
)
#: SQLAlchemy ends a password at the first `@`, and urllib at the last one before the path.
_URL_PASSWORDS = (re.compile(r"[^:/]+://[^:/]*:([^@]*)@"), re.compile(r"[^:/]+://[^:/]*:([^/]*)@"))
# Stricter for a literal value, since `token_count` or `first_pass` holds no secret.
_SECRET_LITERAL_NAME = re.compile(rf"(?:{SECRET_WORD})(?:_?key)?$", re.IGNORECASE)
_MIN_LITERAL_LENGTH = 6
_MIN_TOKEN_LENGTH = 16
_MIN_VARIABLE_LENGTH = 8
#: The last word of the name of a variable or parameter that holds no secret.
_PUBLIC_NAME = re.compile(
    r"""(?:^(?:pg|sqlcmd)?|_|(?-i:(?<=[a-z])(?=[A-Z])))
    (?:bucket|database|date|db|dir|directory|email|env|environment|file|folder|group|home|host|mode
    |name|path|prefix|region|root|schema|server|table|timezone|tz|user|version|zone)(?:name)?$""",
    re.IGNORECASE | re.VERBOSE,
)
_DATE_OR_PATH = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ][\d:.+Z-]+)?|(?:19|20)\d\d[01]\d[0-3]\d|(?:/[a-z\d_.-]{1,20})+/?"
)
_DIRECTORY_VARIABLES = ("PWD", "OLDPWD")
# A credential in an OLE DB, ADO.NET, ODBC or Azure Storage connection string, or in a URL.
_EMBEDDED_CREDENTIAL = re.compile(
    rf"""(?:{SECRET_WORD}|signature|\bsig)\s*=\s*
        (?:\{{((?:[^}}]|\}}\}})*)\}}|"((?:[^"]|"")*)"|'((?:[^']|'')*)'|([^;]*))""",
    re.IGNORECASE | re.VERBOSE,
)


class SecretMasker:
    """Masks the project's secrets, `extra_secrets` and any text that matches a credential pattern.

    Secrets are also masked in their escaped forms.
    """

    def __init__(self, project: Project, extra_secrets: Iterable[str] = ()) -> None:
        secrets = frozenset(filter(None, map(str.strip, (*_find_secrets(project), *extra_secrets))))
        #: The maximum length of any of the secrets when it is escaped.
        self.max_secret_length = max(map(get_max_escaped_length, secrets), default=0)
        self._secrets = secrets

    def mask(self, text: str) -> str:
        if self._secrets:
            text = compile_secret_pattern(self._secrets).sub(MASK, text)
        return mask_credentials(text)


def is_secret_name(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name, re.IGNORECASE))


def mask_parameter(name: str, value: str) -> str:
    """Return `value` for display, masked if the parameter `name` holds a secret.

    A `value` that is only a `${NAME}` reference is not masked.
    """
    is_secret = is_secret_name(name) or _is_random_key(name, value)
    return MASK if is_secret and not VARIABLE_PATTERN.fullmatch(value) else value


def find_literal_secrets(parameters: Iterable[tuple[str, str]]) -> list[str]:
    """Return the literal secrets in the values of the (name, value) pairs `parameters`."""
    secrets = []
    for name, value in parameters:
        if len(value) >= _MIN_LITERAL_LENGTH and not VARIABLE_PATTERN.fullmatch(value):
            if _SECRET_LITERAL_NAME.search(name) or _is_random_key(name, value):
                secrets.append(value)
            secrets += _find_embedded_credentials(value)
    return secrets


def find_url_secrets(template: str) -> set[str]:
    """Return the passwords in the URL `template`, both as written and percent-decoded."""
    url = expand_url(template, keep_unset=True)
    passwords = [match[1] for pattern in _URL_PASSWORDS if (match := pattern.match(url))]
    query = url.partition("?")[2]
    # An ODBC connection string can be nested, escaped, in the query.
    for text in (query, unquote_plus(query)):
        for match in _SECRET_OPTION.finditer(text):
            passwords.append(match[2] or (match[1] or "").replace("}}", "}"))
    return {
        form
        for password in passwords
        if password and not VARIABLE_PATTERN.fullmatch(unquote(password))
        for form in (password, unquote(password))
    }


def is_secret_variable(variable: str, parameter: str = "") -> bool:
    """Return whether the value that `parameter` takes from `${variable}` may be a secret.

    The result is True if either name indicates a secret. Otherwise it is True unless the value is
    short, is a date or a path, or either name matches `_PUBLIC_NAME`.
    """
    value = os.environ.get(variable, "")
    if is_secret_name(parameter) or (
        is_secret_name(variable) and variable not in _DIRECTORY_VARIABLES
    ):
        return True
    return not (
        len(value) < _MIN_VARIABLE_LENGTH
        or _DATE_OR_PATH.fullmatch(value)
        or (_PUBLIC_NAME.search(variable) or _PUBLIC_NAME.search(parameter))
    )


def is_sensitive_override(path: str, value: str) -> bool:
    """Return whether the SSIS property at `path` is a credential, or `value` embeds credentials."""
    return is_secret_name(_get_property_name(path)) or bool(_find_embedded_credentials(value))


def find_option_secrets(definition: Definition) -> list[str]:
    """Return the secrets in a package's property overrides or in a plugin's options."""
    if definition.options is None:
        return []
    plugin_values = ((name, str(value)) for name, value in definition.plugin_options.items())
    overrides = definition.get_options(PackageOptions).overrides
    return [*find_literal_secrets(plugin_values), *find_override_secrets(overrides)]


def find_override_secrets(overrides: Iterable[PropertyOverride]) -> Iterator[str]:
    """Yield the secret values and embedded credentials in the SSIS `overrides`."""
    for override in overrides:
        name, value = _get_property_name(override.path), override.value
        # A short value under a name such as FirstPass is more probably `true` than a password.
        is_long = len(value) >= _MIN_LITERAL_LENGTH
        if _SECRET_LITERAL_NAME.search(name) or (is_long and is_secret_name(name)):
            yield value
        yield from _find_embedded_credentials(value)


def _get_property_name(path: str) -> str:
    """Return the last name in `path`. For `Variables[User::Pwd].Properties[Value]`, it is Pwd."""
    names = re.findall(r"\w[\w ]*", path)
    return next((n for n in reversed(names) if n.lower() not in ("properties", "value")), "")


def _is_random_key(name: str, value: str) -> bool:
    return name.lower().endswith("key") and bool(re.fullmatch(RANDOM_KEY, value))


def _find_embedded_credentials(value: str) -> list[str]:
    """Return each credential embedded in `value`, both as written and unescaped."""
    texts = find_credentials(value)
    texts += ("".join(match.groups("")) for match in _EMBEDDED_CREDENTIAL.finditer(value))
    credentials: list[str] = []
    for text in filter(None, map(str.strip, texts)):
        # In the query of a URL, a value ends at an ampersand.
        query_value = text.partition("&")[0] if "://" in value else text
        credentials += text, re.sub(r"""([}"'])\1""", r"\1", text), unquote(query_value)
    return [credential for credential in credentials if not is_reference(credential)]


def _find_secrets(project: Project) -> Iterator[str]:
    for template in project.alerts:
        # A webhook's secret can be anywhere in its URL.
        yield expand_url(template, keep_unset=True)
        values = (os.environ.get(variable, "") for variable in VARIABLE_PATTERN.findall(template))
        yield from (value for value in values if len(value) >= _MIN_TOKEN_LENGTH)
    urls = (project.store, project.broker, *project.connections.values(), *project.alerts)
    for template in filter(None, urls):
        yield from find_url_secrets(template)
    yield from find_literal_secrets(project.all_parameters)
    for name, template in project.all_parameters:
        for variable in VARIABLE_PATTERN.findall(template):
            if is_secret_variable(variable, name):
                yield os.environ.get(variable, "")
        yield from _find_embedded_credentials(expand_variables(template, keep_unset=True))
    # Processes inherit these, whether or not the settings use them.
    for variable in os.environ.keys() - _DIRECTORY_VARIABLES:
        if _SECRET_LITERAL_NAME.search(variable) or variable.endswith("KEY"):
            yield from find_literal_secrets([(variable, os.environ.get(variable, ""))])
