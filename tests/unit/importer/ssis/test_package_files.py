"""Package files that are invalid, or that hold passwords."""

import pytest

from orchestrator.importer.context import PackageDeployment
from orchestrator.importer.loads import MAX_SOURCE_BYTES
from orchestrator.model.errors import InvalidConfigurationError, InvalidInputError
from tests.support.ssis_packages import (
    build_constraint,
    build_manager,
    build_package,
    build_sql_task,
    import_package,
)

A, B = map(build_sql_task, "ab")
PACKAGE = build_package(A)
INVALID_FILES = {
    ":1: The XML is malformed": "",
    r":\d: The XML is malformed at column \d+: ": PACKAGE[:-30],
    ":1: The file has a DOCTYPE": f'<!DOCTYPE a [<!ENTITY e SYSTEM "none.txt">]>{PACKAGE}',
    ":1: The file is encrypted": '<EncryptedData xmlns="http://www.w3.org/2001/04/xmlenc#"/>',
    ":1: The file is not an SSIS package": "<Processes/>",
    ":1: The package has no tasks": build_package(),
    ":1: .*SQL Server 2008": build_package(A, extra='<DTS:Property DTS:Name="ObjectName"/>'),
    ":6: .*not in its container": build_package(A, build_constraint("a", "missing")),
    ":3: .*form a cycle": build_package(
        A, B, build_constraint("a", "b"), build_constraint("b", "a")
    ),
}


@pytest.mark.parametrize("expected", INVALID_FILES)
def test_an_invalid_file_is_rejected_with_its_line(tmp_path, expected):
    with pytest.raises(InvalidConfigurationError, match=f"Main.dtsx{expected}"):
        import_package(tmp_path, INVALID_FILES[expected])


def test_an_oversized_file_is_rejected(tmp_path):
    with pytest.raises(InvalidConfigurationError, match="larger than 20 MB"):
        import_package(tmp_path, bytes(MAX_SOURCE_BYTES + 1))


def test_a_utf16_file_is_accepted(tmp_path):
    assert import_package(tmp_path, PACKAGE.encode("utf-16"))[0].process_count == 1


def test_a_syntax_error_does_not_quote_a_password(tmp_path):
    with pytest.raises(InvalidConfigurationError) as error:
        import_package(tmp_path, PACKAGE.replace("Catalog=Dw;", "Catalog=Dw;Pwd=a&Tr0ub4dor;"))

    assert "Tr0ub4dor" not in str(error.value)


@pytest.mark.parametrize(
    "package",
    [
        build_package(A, managers=build_manager(connection_string="Server=x;Pwd=Tr0ub4dor")),
        build_package(build_sql_task("a", "ALTER LOGIN etl WITH PASSWORD = 'Tr0ub4dor'")),
        build_package(A, build_sql_task("b", "EXEC p @password = 'Tr0ub4dor'", Disabled="True")),
    ],
    ids=["connection", "sql", "disabled sql"],
)
def test_a_password_is_never_printed(tmp_path, package):
    assert "Tr0ub4dor" not in repr(import_package(tmp_path, package)[0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"procedure": "p"}, "Give only one of"),
        ({"agent_job": "j"}, "Give only one of"),
        ({"deployment": PackageDeployment(" ")}, "--ssis-folder must be a name"),
    ],
)
def test_an_invalid_option_is_rejected(tmp_path, options, expected):
    with pytest.raises(InvalidInputError, match=expected):
        import_package(tmp_path, PACKAGE, **options)
