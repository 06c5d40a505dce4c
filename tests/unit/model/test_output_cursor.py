"""Reads a growing output through the buffer that truncates it."""

from pathlib import Path

import pytest

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.model.output_cursor import OutputCursor
from workers.report_buffer import OutputBuffer

MASKER = SecretMasker(Project(Path()), ["a-long-password"])


def follow_output(writes):
    buffer, cursor, texts = OutputBuffer(), OutputCursor(), []
    for index, text in enumerate(writes, 1):
        buffer.write(text.encode())
        output = buffer.get_text(MASKER)
        texts.append(cursor.read_new_text(output, is_complete=index == len(writes)))
    return "".join(texts)


@pytest.mark.parametrize("line", ["tick\n", "row {}\n", "é € {} a-long-password\n"])
def test_each_line_of_a_long_output_is_read_once(line):
    text = "".join(map(line.format, range(100_000 // len(line))))
    writes = [text[offset : offset + 7001] for offset in range(0, len(text), 7001)]

    assert follow_output(writes) == MASKER.mask(text)


def test_an_unfinished_line_is_not_read_before_it_can_be_masked():
    assert follow_output(["a\nb a-long-", "password", " c"]) == "a\nb *** c"


def test_a_marker_counts_the_bytes_that_were_never_stored():
    text = follow_output(["a\n" * 20_000, "b\n" * 50_000, "c\n"])

    before, _, remainder = text.partition("[... ")
    byte_count, _, after = remainder.partition(" bytes omitted ...]\n")
    assert before == "a\n" * 20_000
    assert int(byte_count.replace(",", "")) + len(after) == 100_002
