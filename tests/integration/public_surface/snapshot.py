"""Compares values with the JSON files in `snapshots/`. README.md explains how to update them."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path

SNAPSHOT_DIRECTORY = Path(__file__).with_name("snapshots")

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", type(None): "null"}
_TIMESTAMP_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}\+00:00")
_UNPOPULATED_TYPES = {"null", "empty"}


def load_snapshot(name):
    return json.loads((SNAPSHOT_DIRECTORY / f"{name}.json").read_text())


def assert_matches_snapshot(name, actual):
    text = json.dumps(actual, indent=2, sort_keys=True) + "\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOT_DIRECTORY / f"{name}.json").write_text(text)
    assert text == (SNAPSHOT_DIRECTORY / f"{name}.json").read_text()


def describe_shape(documents):
    """Return the types at each JSON path of `documents`.

    The types "null" and "empty" are omitted for a path that also has any other type.
    """
    types_by_path = defaultdict(set)
    for document in documents:
        for path, type_name in _walk_values("$", document):
            types_by_path[path].add(type_name)
    return {
        path: " | ".join(sorted(types - _UNPOPULATED_TYPES or types))
        for path, types in types_by_path.items()
    }


def _walk_values(path, value):
    if isinstance(value, dict):
        yield path, "object"
        for key, member in value.items():
            yield from _walk_values(f"{path}.{key}", member)
    elif isinstance(value, list):
        yield path, "array" if value else "empty"
        for element in value:
            yield from _walk_values(f"{path}[]", element)
    elif isinstance(value, str) and _TIMESTAMP_PATTERN.fullmatch(value):
        yield path, "timestamp"
    else:
        yield path, _JSON_TYPES[type(value)]
