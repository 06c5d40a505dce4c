"""The placeholders of file patterns."""

import pytest

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.file_patterns import expand_file_pattern, find_pattern_errors
from orchestrator.model.kinds import LoadOptions
from orchestrator.model.parameters import get_indirect_parameter_keys, has_parameter_reference
from orchestrator.model.process import Definition, WaitCondition

PARAMETERS = {
    "batch_date": "2024-03-01",
    "batch_start": "2024-03-01T23:30:00.000000+00:00",
    "compact": "20240101",
    "invalid": "2024-02-30",
    "region": "[eu]*",
}


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("in/{batch_date}*.csv", "in/2024-03-01*.csv"),
        ("{batch_date:%Y/%m/%d}", "2024/03/01"),
        ("{batch_date-1}", "2024-02-29"),
        ("{batch_date+31:%-d.%-m.%y}", "1.4.24"),
        ("{compact-1}", "20231231"),
        ("{batch_start-1:%F_%H:%M}", "2024-02-29_23:30"),
        ("{batch_start+1}", "2024-03-02T23:30:00.000000+00:00"),
        ("{a,b}{AB12-CD34}", "{a,b}{AB12-CD34}"),
    ],
)
def test_placeholders_are_expanded(pattern, expected):
    assert expand_file_pattern(pattern, PARAMETERS) == (expected, expected)
    assert find_pattern_errors(pattern) == []


def test_wildcards_in_a_value_are_escaped_only_in_the_glob():
    assert expand_file_pattern("{region}_*", PARAMETERS) == ("[[]eu][*]_*", "[eu]*_*")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{regoin}", "no parameter has that name. Did you mean 'region'"),
        ("{region-1}", "not a date"),
        ("{invalid:%Y}", "'invalid' is '2024-02-30', not a date"),
        ("{compact:%H}", "%H is part of a time"),
    ],
)
def test_a_value_that_does_not_fit_its_placeholder_is_an_error(pattern, message):
    with pytest.raises(InvalidInputError, match=message):
        expand_file_pattern(pattern, PARAMETERS)
    assert find_pattern_errors(pattern) == []


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{day:yyyyMMdd}", "format is invalid"),
        ("{day:%Q}", "format is invalid"),
        ("{day:%Y%}", "format is invalid"),
        ("{day:}", "format is invalid"),
        ("{batch_date:%Y%M%d}", "%M is part of a time"),
        ("{batch_id-1}", "not a date"),
        ("{batch_date-99999999}", "out of range"),
        ("{batch_date - 1}.csv", "invalid placeholder {batch_date - 1}"),
        ("{batch_date-1d}.csv", "invalid placeholder {batch_date-1d}"),
        ("{batch_date.csv", "invalid placeholder"),
    ],
)
def test_an_invalid_pattern_is_detected_without_values(pattern, message):
    (error,) = find_pattern_errors(pattern)

    assert message in error


def test_a_process_uses_the_parameters_of_its_file_patterns():
    definition = Definition(
        "load",
        "Load",
        options=LoadOptions("{Region}/{day-1:%Y}.csv"),
        waits=(WaitCondition(file="C:data/{marker:%H:x}"),),
    )

    assert get_indirect_parameter_keys(definition) == {"region", "day", "marker"}
    assert has_parameter_reference(definition, "day")
    assert not has_parameter_reference(definition, "csv")
