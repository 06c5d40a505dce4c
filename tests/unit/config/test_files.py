"""The encodings of SQL files."""

import pytest

from orchestrator.config.files import read_sql_text
from orchestrator.model.errors import InvalidConfigurationError
from tests.support.project_files import write_project


def read_bytes_as_sql(directory, data, encoding):
    (directory / "a.sql").write_bytes(data)
    return read_sql_text(directory / "a.sql", "a.sql", encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_overrides_the_setting(tmp_path, encoding):
    assert read_bytes_as_sql(tmp_path, "\ufeffå\r\n€".encode(encoding), "cp1252") == "å\n€"


@pytest.mark.parametrize("encoding", ["cp1252", "cp850", "utf-16-le"])
def test_a_file_without_a_mark_has_the_encoding_of_the_setting(tmp_path, encoding):
    assert read_bytes_as_sql(tmp_path, "Åmål".encode(encoding), encoding) == "Åmål"


@pytest.mark.parametrize(
    ("data", "encoding", "expected"),
    [
        (b"a\r\n\xe5 b", "utf-8", "a.sql:2: The byte 0xe5 is not valid UTF-8.*sql_encoding"),
        (b"a\n\n\x81", "cp1252", "a.sql:3: The byte 0x81 is not valid CP1252"),
        ("\u010a\n".encode("utf-16") + b"\0\xd8", "utf-8", "a.sql:2: .*UTF-16.*byte-order mark"),
        ("a".encode("utf-16-le"), "utf-8", "a.sql:1: .*NUL"),
    ],
)
def test_an_undecodable_file_is_an_error_at_its_line(tmp_path, data, encoding, expected):
    with pytest.raises(InvalidConfigurationError, match=expected):
        read_bytes_as_sql(tmp_path, data, encoding)


@pytest.mark.parametrize("name", ["ansi", "base64", ""])
def test_sql_encoding_must_name_a_text_encoding(tmp_path, name):
    with pytest.raises(InvalidConfigurationError, match=r"toml:1: Setting 'sql_encoding'"):
        write_project(tmp_path, {}, settings=f'sql_encoding = "{name}"')
