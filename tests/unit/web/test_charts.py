"""The geometry of column charts and progress bars."""

import pytest

from orchestrator.web.charts import lay_out_columns, lay_out_progress_bar


def test_columns_extend_from_zero_in_both_directions():
    assert [(column.y, column.height) for column in lay_out_columns([3, -1])] == [(0, 75), (75, 25)]


def test_columns_of_zero_are_at_the_bottom():
    assert [column.y + column.height for column in lay_out_columns([0, 0])] == [100, 100]


def test_one_failure_among_thousands_is_visible_in_a_progress_bar():
    segments = lay_out_progress_bar({"Done": 9999, "Errored": 1})

    assert segments["Errored"].width == pytest.approx(0.5, abs=0.01)
    assert segments["Errored"].x == segments["Done"].width
