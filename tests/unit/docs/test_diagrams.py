"""Compares the state diagrams in the manual with the transition tables in the source."""

import re

import pytest

from orchestrator.model.status import EXECUTION_TRANSITIONS, PROCESS_TRANSITIONS
from tests.support.manual import DOCS, list_code_blocks
from workers.effect_tracker import FINAL_EFFECTS, TRANSITIONS


def read_diagram(section):
    (block,) = list_code_blocks(DOCS / "reference/states.md", "mermaid", section)
    return block.text


def parse_edges(section):
    return set(re.findall(r"(\w+) --> (\w+)", read_diagram(section)))


def format_node(state):
    """Return the diagram's id for `state`, such as NotReady for NOT_READY."""
    return state.name.title().replace("_", "")


@pytest.mark.parametrize(
    ("section", "transitions"),
    [("Process states", PROCESS_TRANSITIONS), ("Execution states", EXECUTION_TRANSITIONS)],
    ids=["process", "execution"],
)
def test_a_status_diagram_has_exactly_the_legal_transitions(section, transitions):
    assert parse_edges(section) == {
        (format_node(status), format_node(next_status))
        for status, next_statuses in transitions.items()
        for next_status in next_statuses
    }


def test_the_effect_diagram_has_only_legal_transitions():
    legal_edges = {
        (format_node(state), format_node(next_state))
        for next_states in TRANSITIONS.values()
        for state, next_state in next_states.items()
    }
    edges = parse_edges("Effect states")

    assert edges
    assert edges - legal_edges == set()


def test_the_effect_diagram_labels_each_state_with_its_final_effect():
    labels = set(re.findall(r'\((\w+)\)" as (\w+)', read_diagram("Effect states")))

    assert labels
    assert labels <= {(effect.value, format_node(state)) for state, effect in FINAL_EFFECTS.items()}
