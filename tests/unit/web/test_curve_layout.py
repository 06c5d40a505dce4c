"""The geometry of a plan's curve."""

from orchestrator.web.curve_layout import lay_out_curve


def test_the_axes_have_round_ticks_that_cover_the_curve():
    layout = lay_out_curve({1: 420, 2: 240, 3: 120})

    assert [label for _, label in layout.y_ticks] == [f"{n} min" for n in (0, 2, 4, 6, 8)]
    assert layout.x_ticks == [(0, 1), (50, 2), (100, 4)]
    assert layout.points[2] == (50, 50)


def test_a_plan_without_work_has_a_curve():
    assert lay_out_curve({1: 0}).points == {1: (0, 100)}
