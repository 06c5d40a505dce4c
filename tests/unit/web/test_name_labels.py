"""How names are shortened and wrapped to fit the graph's nodes."""

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.web.name_labels import shorten_names, wrap_names


def test_a_label_keeps_the_words_that_distinguish_its_name():
    names = {
        f"warehouse.staging.usp_Load{region}CustomerOrderHistory{period}IncrementalSnapshot": (
            region,
            period,
        )
        for region in ("Europe", "Asia")
        for period in ("Daily", "Weekly")
    }

    for name, label in shorten_names(names, 30).items():
        assert all(word in label for word in names[name])


def test_a_name_wraps_after_a_word():
    name = "load_customer_order_history_daily"

    assert wrap_names([name], 24) == {name: ["load_customer_order_", "history_daily"]}


@settings(max_examples=50)
@given(st.lists(st.text("aB1_. 表", min_size=1, max_size=120), max_size=4))
def test_every_line_fits(names):
    for lines in wrap_names(names, 24).values():
        assert all(0 < len(line) + line.count("表") <= 24 for line in lines)
