"""Caches summaries by a hash of the SQL text, so that each text is parsed once."""

import json
from collections.abc import Callable, MutableMapping, Sequence
from contextlib import suppress
from hashlib import sha256
from importlib import import_module
from typing import Any

from orchestrator.inference.summary import Summary, decode_summary, encode_summary

#: Increment this whenever the summary of any text changes, to invalidate stored summaries.
ANALYZER_VERSION = 28


class SummaryCache:
    def __init__(self, encoded_summaries: MutableMapping[str, str] | None = None) -> None:
        self._encoded = {} if encoded_summaries is None else encoded_summaries
        self._decoded: dict[str, Summary] = {}
        self._traits: dict[str, Sequence[Any]] = {}
        #: The number of cache misses.
        self.parsed_count = 0

    @property
    def used_keys(self) -> frozenset[str]:
        """The keys requested so far. The owner of `encoded_summaries` may evict the others."""
        return frozenset((*self._decoded, *self._traits))

    def get_summary(self, text: str, dialect: str) -> Summary:
        key = _build_key(dialect, text)
        if key not in self._decoded:
            # Treat a corrupt entry as a cache miss.
            with suppress(KeyError, ValueError, TypeError):
                self._decoded[key] = decode_summary(self._encoded[key])
        if key not in self._decoded:
            # Imported lazily, because sqlglot is slow to import.
            summary: Summary = import_module(f"{__package__}.{dialect}").summarize_sql(text)
            self._decoded[key], self._encoded[key] = summary, encode_summary(summary)
            self.parsed_count += 1
        return self._decoded[key]

    def get_traits(
        self, text: str, dialect: str, compute_traits: Callable[[], Sequence[Any]]
    ) -> Sequence[Any]:
        """Return the cached result of `compute_traits`, which must depend only on `text`."""
        key = _build_key(f"{dialect} traits", text)
        if key not in self._traits:
            with suppress(KeyError, ValueError):
                self._traits[key] = json.loads(self._encoded[key])
        if key not in self._traits:
            self._traits[key] = compute_traits()
            self._encoded[key] = json.dumps(self._traits[key])
        return self._traits[key]


def _build_key(namespace: str, text: str) -> str:
    identity = f"{ANALYZER_VERSION} {namespace} {text}"
    return sha256(identity.encode(errors="surrogatepass")).hexdigest()
