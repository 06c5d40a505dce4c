"""Assigns tests to xdist groups, each of which runs on one worker, and orders them for xdist."""

import zlib
from pathlib import Path

import pytest

UNIT_TEST_DIRECTORY = Path(__file__).parents[1] / "unit"
# The module-scoped fixtures that are cheap to set up on every worker.
_CHEAP_FIXTURES = {"postgresql"}
# A group can take long, so every group starts within this fraction of the integration tests.
_GROUP_START_FRACTION = 0.7


def assign_group(item):
    """Add an `xdist_group` mark to `item` if it must, or should, share a worker with other tests.

    The SQL Server tests share a server, where SSISDB has a fixed name. Tests that share a fixture
    are grouped by module unless they have a group, or every worker would set the fixture up.
    """
    if _is_sqlserver_test(item):
        item.add_marker(pytest.mark.xdist_group("sqlserver"))
    elif _uses_shared_fixture(item) and not _get_group(item):
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


def get_sort_key(item):
    """Return a key that puts the longest tests first, and the unit tests last.

    The other tests are in a fixed pseudorandom order. In module order, every worker would wait for
    timeouts at the same time, and leave the cores idle. A stable sort keeps a group's order.
    """
    group = _get_group(item)
    if item.get_closest_marker("slow") or group == "sqlserver":
        return -1, group or item.nodeid
    if item.path.is_relative_to(UNIT_TEST_DIRECTORY):
        return 1, ""
    position = zlib.crc32((group or item.nodeid).encode()) / 2**32
    return position * (_GROUP_START_FRACTION if group else 1), ""


def _get_group(item):
    marker = item.get_closest_marker("xdist_group")
    return marker and marker.args[0]


def _is_sqlserver_test(item):
    parameter_id = item.callspec.id if hasattr(item, "callspec") else ""
    return "sqlserver" in parameter_id or item.path.name.startswith(("test_sqlserver", "test_ssis"))


def _uses_shared_fixture(item):
    return any(
        definitions[-1].scope in ("module", "class") and name not in _CHEAP_FIXTURES
        for name, definitions in item._fixtureinfo.name2fixturedefs.items()
    )
