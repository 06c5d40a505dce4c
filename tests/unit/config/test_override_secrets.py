"""The detection and masking of credentials in SSIS property overrides."""

import pytest

from orchestrator.config.secrets import find_override_secrets, is_sensitive_override
from orchestrator.model.kinds import PackageOptions, PropertyOverride
from orchestrator.model.process import Definition
from orchestrator.web.definition_view import describe_definition

CONNECTION_STRING = r"\Package.Connections[Source].Properties[ConnectionString]"


@pytest.mark.parametrize(
    ("path", "value", "expected_secret"),
    [
        (r"\Package.Connections[Ftp].Properties[ServerPassword]", "abcd", "abcd"),
        (r"\Package.Connections[Source].Password", "abcd", "abcd"),
        (r"\Package.Variables[User::ApiToken].Properties[Value]", "abcd", "abcd"),
        (r"\Package.Variables[$Package::DbPass].Value", "abcdef", "abcdef"),
        (CONNECTION_STRING, "Server=s; Password = a&b c ;User ID=u", "a&b c"),
        (CONNECTION_STRING, "DSN=d;PWD={a;b}}c}", "a;b}c"),
        (CONNECTION_STRING, "Password='a;''b'", "a;'b"),
        (CONNECTION_STRING, "AccountName=n;AccountKey=YWJj==", "YWJj=="),
        (CONNECTION_STRING, "https://host.invalid/x?sig=a%2Bb&sp=r", "a+b"),
        (CONNECTION_STRING, "ftp://user:abcd@host.invalid/", "abcd"),
    ],
)
def test_a_credential_is_sensitive_and_masked(path, value, expected_secret):
    assert is_sensitive_override(path, value)
    assert expected_secret in find_override_secrets([PropertyOverride(path, value)])


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (r"\Package\Refresh token.Properties[DefaultBufferMaxRows]", "500000"),
        (CONNECTION_STRING, "Server=s;Integrated Security=SSPI;Password="),
    ],
)
def test_other_overrides_are_neither_sensitive_nor_masked(path, value):
    assert not is_sensitive_override(path, value)
    assert list(find_override_secrets([PropertyOverride(path, value)])) == []


def test_the_dashboard_hides_a_connection_string_with_a_password():
    options = PackageOptions(
        overrides=(PropertyOverride(CONNECTION_STRING, "Server=s;Password=abcd"),)
    )
    definition = Definition("a.b.c.dtsx", "Ssis", "a.b.c.dtsx", options=options)

    assert describe_definition(definition, str)["Package"][-1] == f"{CONNECTION_STRING} = ***"
