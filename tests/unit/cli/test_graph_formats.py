"""Process names are escaped in Mermaid and DOT output."""

from orchestrator.cli.graph_formats import format_dot, format_mermaid
from orchestrator.operations.reports.graph import ProcessNode

NODES = [
    ProcessNode(name, "default", "Sql", True, 100, [], [], predecessors, 1, 1)
    for name, predecessors in (("a", []), ('say "hi" <b>;\\', ["a"]))
]


def test_mermaid_labels_use_character_codes():
    assert format_mermaid(NODES).splitlines() == [
        "flowchart LR",
        '  p0["a"]',
        '  p1["say #34;hi#34; #60;b#62;#59;#92;"]',
        "  p0 --> p1",
    ]


def test_dot_labels_use_backslashes():
    assert 'p1 [label="say \\"hi\\" <b>;\\\\"];\n  p0 -> p1;' in format_dot(NODES)
