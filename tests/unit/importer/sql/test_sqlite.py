"""Importing SQLite scripts."""

import pytest

from orchestrator.model.errors import InvalidInputError
from tests.support.imports import import_sql, list_step_contents

URL = "sqlite:///w.db"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("CREATE TEMP TABLE `w` AS SELECT * FROM t0; INSERT INTO t1 SELECT * FROM w;", ["01"]),
        ("DELETE FROM t1; PRAGMA foreign_key_check(t2);", ["1", "2"]),
        ("PRAGMA 1 = 2; DELETE FROM t1;", ["", "1"]),
    ],
)
def test_only_statements_that_share_state_stay_together(tmp_path, text, expected):
    _, definitions = import_sql(tmp_path, text, URL)
    assert list_step_contents(definitions) == expected


def test_a_dot_command_is_rejected_with_its_line(tmp_path):
    with pytest.raises(InvalidInputError, match=r"load.sql:2: A dot command"):
        import_sql(tmp_path, "DELETE FROM t1;\n.read other.sql\n", URL)
