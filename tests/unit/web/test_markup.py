import pytest
from markupsafe import Markup

from orchestrator.web.markup import label_cells, link_commands


def test_commands_and_options_become_links_and_field_names():
    message = "Batch 7 <ended>. Run `orchestrator restart` or `doctor`, or pass --abandon."

    assert link_commands(message) == (
        'Batch 7 &lt;ended&gt;. Run <a href="/batches/7/restart">Restart</a> or '
        "<code>doctor</code>, or pass “Start even if the last batch has unresolved work”."
    )


@pytest.mark.parametrize(
    "subject", ["Batch 9 has run it since batch 7 began", "Still running: 'load batch 9'"]
)
def test_a_link_is_not_for_another_batch_that_the_message_mentions(subject):
    assert '"/batches/7/stop"' in link_commands(f"{subject}. Use `orchestrator stop`.", 7)


def test_a_command_is_escaped_and_needs_a_batch_to_be_a_link():
    assert link_commands("`restart <b>`") == "<code>restart &lt;b&gt;</code>"


def test_each_row_labels_its_cells_from_the_first_heading():
    html = label_cells(Markup("<tr><td>1</td><td>2</td></tr><tr><td>3</td></tr>"), ["A", ">B"])

    assert [part[0] for part in html.split('data-label="')[1:]] == ["A", "B", "A"]
