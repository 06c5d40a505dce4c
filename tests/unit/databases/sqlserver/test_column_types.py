"""Which values a SQL Server column stores unchanged."""

import pytest

from orchestrator.databases.sqlserver.column_types import SqlType, build_fit_test, list_wider_types


@pytest.mark.parametrize(
    ("sql_type", "code_page", "accepted", "rejected"),
    [
        (SqlType("varchar", 3), 1252, "é€a", "Ж"),
        (SqlType("varchar", 3), 1251, "Жук", "é"),
        (SqlType("varchar", 3), 65001, "Жa", "ЖЖ"),
        (SqlType("varchar", 4), 932, "日本", "¢"),
        (SqlType("varchar"), None, "a" * 9000, "é"),
        (SqlType("char", 2), 1252, "a ", "a"),
        (SqlType("nvarchar", 2), 1252, "😀", "😀a"),
        (SqlType("tinyint"), None, 255, -1),
        (SqlType("decimal", 38, 0), None, "9" * 38, "-1" + "0" * 38),
        (SqlType("decimal", 3, 2), None, "-9.99", "NaN"),
        (SqlType("smallmoney", 10, 4), None, "214748.3647", "214748.3648"),
        (SqlType("real"), None, 0.5, 1e300),
        (
            SqlType("datetime", None, 3),
            None,
            "2026-01-02T03:04:05.997000",
            "2026-01-02T03:04:05.999",
        ),
        (SqlType("datetime", None, 3), None, "1753-01-01T00:00:00", "1752-12-31T00:00:00"),
        (SqlType("smalldatetime"), None, "2079-06-06T23:59:00", "2079-06-07T00:00:00"),
        (SqlType("time", None, 6), None, "03:04:05.1234560", "03:04:05.1234567"),
    ],
)
def test_a_value_fits_only_if_it_is_stored_unchanged(sql_type, code_page, accepted, rejected):
    fits = build_fit_test(sql_type, code_page)

    assert (fits(accepted), fits(rejected)) == (True, False)


def test_text_too_long_for_a_sized_nvarchar_widens_to_max():
    wider_types = list_wider_types(SqlType("varchar", 5000), SqlType("nvarchar", 10))

    assert list(map(str, wider_types)) == ["nvarchar(max)"]
