"""The base class and the JSON codec of every record that is stored or sent to another process.

Keys are field names. The decoder ignores an unknown key and gives a missing key its default, so a
new field with a default needs no migration. Renaming a field, or changing a default, does.
"""

import json
from sys import intern
from typing import Any, Self, TypeForm

import msgspec

# msgspec's JSON codec rejects the lone surrogates of a non-UTF-8 argument or file name, and writes
# infinity as null. `_ENCODER` also writes only ASCII, which every database encoding can hold.
_ENCODER = json.JSONEncoder(separators=(",", ":"))


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """An immutable record that `encode_record` writes with named keys."""

    def _replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def encode_record(record: object) -> str:
    """Return `record` as JSON, without the fields that have their default values."""
    return _ENCODER.encode(msgspec.to_builtins(record, enc_hook=_encode_str_subclass))


def decode_record[T](text: str, record_type: TypeForm[T], *, intern_strings: bool = False) -> T:
    """Return the `record_type` that the JSON `text` encodes, or raise ValueError.

    `intern_strings` saves memory when many records that stay in memory have equal field values.
    """
    fields = _INTERNING_DECODER.decode(text) if intern_strings else json.loads(text)
    record: T = msgspec.convert(fields, record_type)
    return record


def _encode_str_subclass(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"A record cannot hold a value of type {type(value).__name__}.")
    return str(value)


def _intern_values(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: intern(value) if type(value) is str else value for key, value in pairs}


_INTERNING_DECODER = json.JSONDecoder(object_pairs_hook=_intern_values)
