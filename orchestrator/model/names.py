"""Splits, quotes and compares the names of processes, resources and databases."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from orchestrator.model.records import Record

MAX_NAME_LENGTH = 400
#: A search ignores these, so that `[dbo].[Ord` finds `dbo.Orders`.
QUOTE_CHARACTERS = '[]"`'

_QUOTE_DELETIONS = dict.fromkeys(map(ord, QUOTE_CHARACTERS))
_QUOTE_PATTERN = re.compile(r"""[\["'`]""")
_PART_PATTERN = re.compile(
    r"""\s*(?:\[((?:[^\]]|\]\])*)\]|"((?:[^"]|"")*)"|'([^']*)'|`([^`]*)`|([^.]*?))\s*(\.|\Z)"""
)


def split_name(name: str) -> list[str]:
    """Return the dot-separated parts of `name`, without their brackets or quotes."""
    if not _QUOTE_PATTERN.search(name):
        return [part.strip() for part in name.split(".")]
    parts = []
    for match in _PART_PATTERN.finditer(name):
        bracketed, quoted, single_quoted, backticked, bare, separator = match.groups(default="")
        unquoted = bracketed.replace("]]", "]") or quoted.replace('""', '"')
        parts.append(unquoted or single_quoted or backticked or bare)
        if not separator:
            break
    return parts


def quote_name_part(part: str) -> str:
    """Return `part`, in brackets if `split_name` needs them to read it as one part."""
    return part if re.fullmatch(r"[\w -]+", part) else "[" + part.replace("]", "]]") + "]"


def normalize_name(name: str) -> str:
    """Return the key by which names are compared: unquoted, in NFC and case-folded."""
    return normalize_name_part(".".join(split_name(name)))


def get_table_key(name: str) -> str:
    """Return the last part of the normalized `name`, without its database and schema."""
    return normalize_name(name).rpartition(".")[2]


def normalize_name_part(part: str) -> str:
    """Return `part`, which is already unquoted, in NFC and case-folded."""
    return unicodedata.normalize("NFC", part).casefold()


def normalize_search_text(text: str) -> str:
    """Return the form in which a search compares `text`, which may be any part of a name."""
    return normalize_name_part(remove_quotes(text.strip()))


def remove_quotes(text: str) -> str:
    return text.translate(_QUOTE_DELETIONS)


def is_path(name: str) -> bool:
    """Return whether `name` is a file path or a URL, whose dots do not separate name parts."""
    return "/" in name or "\\" in name


def matches_pattern(pattern: str, text: str) -> bool:
    """Return whether `text` matches `pattern`, case-insensitively.

    The only wildcards are `*` and `?`.
    """
    return fnmatchcase(text.casefold(), pattern.casefold().replace("[", "[[]"))


def parse_label(text: str) -> str:
    """Return the queue or pool name `text` in lower case. Raise ValueError if it is invalid."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", text := text.strip()):
        raise ValueError("must be up to 100 letters, digits, underscores, dots and hyphens")
    return text.lower()


class TableReference(NamedTuple):
    """A table in a known database."""

    #: The normalized name of a connection, a target group or a database.
    database_key: str
    #: Empty for the server's default schema.
    schema: str
    table: str


class DatabaseScope(Record, frozen=True):
    """The database and the schema with which a connection qualifies a short name."""

    database: str
    default_schema: str | None
    has_schemas: bool = True
    #: The keys of the connections and target groups that may refer to the same database.
    overlaps: tuple[str, ...] = ()
    #: The key of the first connection to the same server. Empty for a target group.
    server_key: str = ""
    #: The normalized name of the database on that server, if the URL names one.
    catalog: str | None = None


class DatabaseScopes(Record, frozen=True):
    """The settings that determine which resource a name refers to."""

    #: By the key of each name for a database: a connection's, a target group's, or its own.
    by_name: Mapping[str, DatabaseScope] = {}
    #: The patterns of `ignore_resources`.
    ignored: tuple[str, ...] = ()
    #: By the key of each target group: the patterns for its databases.
    patterns: Mapping[str, tuple[str, ...]] = {}
    #: The schema of `database..table` if `database` has no default schema of its own.
    fallback_schema: str = ""

    def locate_table(self, parts: Sequence[str], default_key: str) -> TableReference | None:
        """Return the table that the name `parts` refers to, or None if its database is unknown.

        A name without a database is in the scope `default_key`, if there is such a scope.
        """
        *prefix, table = parts
        if len(prefix) > 2:
            return None
        if prefix:
            first_key = normalize_name_part(prefix[0])
            if len(prefix) == 2:
                return TableReference(first_key, prefix[1], table)
            if (scope := self.by_name.get(first_key)) and not scope.has_schemas:
                return TableReference(first_key, "", table)
        if default_key in self.by_name:
            return TableReference(default_key, "".join(prefix), table)
        return None
