"""The codec of stored records."""

import math

import pytest

from orchestrator.model.parameters import QuotedText
from orchestrator.model.records import Record, decode_record, encode_record


class RecordBeforeNewField(Record, frozen=True):
    text: str
    seconds: float = 1.0


class RecordWithNewField(Record, frozen=True):
    text: str
    row_count: int = 7
    seconds: float = 1.0


def test_keys_are_field_names_and_defaults_are_omitted():
    assert encode_record([RecordBeforeNewField("a"), RecordBeforeNewField("b", 2.5)]) == (
        '[{"text":"a"},{"text":"b","seconds":2.5}]'
    )


def test_a_new_nested_field_gets_its_default():
    text = encode_record([RecordBeforeNewField("a", 2.5)])

    assert decode_record(text, list[RecordWithNewField]) == [RecordWithNewField("a", 7, 2.5)]


def test_an_unknown_key_is_ignored():
    assert decode_record(
        encode_record(RecordWithNewField("a", 8)), RecordBeforeNewField
    ) == RecordBeforeNewField("a")


@pytest.mark.parametrize("intern_strings", [False, True])
@pytest.mark.parametrize(
    "record",
    [
        RecordBeforeNewField("größer \0 \udcff 😀"),
        RecordBeforeNewField("a", math.inf),
        RecordBeforeNewField(QuotedText("007")),
    ],
    ids=["surrogate", "infinity", "str subclass"],
)
def test_an_unusual_value_makes_the_round_trip_as_ascii(record, intern_strings):
    text = encode_record(record)

    assert text.isascii()
    assert decode_record(text, RecordBeforeNewField, intern_strings=intern_strings) == record


def test_equal_interned_strings_are_one_object():
    text = encode_record([RecordBeforeNewField("a long text")] * 2)

    first, second = decode_record(text, list[RecordBeforeNewField], intern_strings=True)

    assert first.text is second.text


@pytest.mark.parametrize("text", ["", '["a"]', "{}", '{"text":1}'])
def test_invalid_text_raises_value_error(text):
    with pytest.raises(ValueError, match=r"Expect|missing required field"):
        decode_record(text, RecordBeforeNewField)


def test_an_unsupported_type_is_not_encoded_as_text():
    with pytest.raises(TypeError, match="type object"):
        encode_record(RecordBeforeNewField(object()))
