"""Loading and validating the settings."""

import os
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.config.variables import expand_url
from orchestrator.model.errors import InvalidInputError


@pytest.fixture(autouse=True)
def clear_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


def load_settings(directory, text):
    (directory / "orchestrator.toml").write_bytes(
        text if isinstance(text, bytes) else text.encode()
    )
    return Project.load(directory)


def test_the_project_is_found_from_a_subdirectory(tmp_path, monkeypatch):
    load_settings(tmp_path, 'timezone = "Asia/Tokyo"')
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a/b")

    assert Project.find().timezone == "Asia/Tokyo"


def test_a_variable_overrides_the_project_directory(tmp_path, monkeypatch):
    load_settings(tmp_path, 'timezone = "Asia/Tokyo"')
    (tmp_path / "a").mkdir()
    monkeypatch.chdir(tmp_path)
    os.environ["ORCHESTRATOR_PROJECT"] = str(tmp_path / "a")

    assert (Project.find().root, Project.find().timezone) == (tmp_path / "a", "UTC")


def test_an_overlay_and_then_variables_override_the_file(tmp_path):
    base = 'store = "sqlite:///a"\nbroker = "redis://a"\n[parameters]\nkept = 1\nchanged = true'
    (tmp_path / "orchestrator.test.toml").write_text("[parameters]\nchanged = 2026-01-31")
    os.environ.update(ORCHESTRATOR_ENV="test", ORCHESTRATOR_STORE="sqlite:///b")

    project = load_settings(tmp_path, base)

    assert (project.store, project.broker) == ("sqlite:///b", "redis://a")
    assert project.parameters == {"kept": "1", "changed": "2026-01-31"}


def test_a_missing_overlay_is_rejected(tmp_path):
    os.environ["ORCHESTRATOR_ENV"] = "tset"

    with pytest.raises(InvalidInputError, match=r"orchestrator\.tset\.toml does not exist"):
        load_settings(tmp_path, "")


def test_every_invalid_setting_is_reported_with_its_line(tmp_path):
    text = 'stor = "x"\ntimezone = "Mars/Base"\nlease_seconds = 0\n\n[connections.db]\nurll = "x"\n'

    with pytest.raises(InvalidInputError) as error_info:
        load_settings(tmp_path, text)

    assert [diagnostic.location.line for diagnostic in error_info.value.diagnostics] == [
        1,
        2,
        3,
        5,
        6,
    ]
    assert "Did you mean 'store'?" in str(error_info.value)
    assert "Did you mean 'url'?" in str(error_info.value)


def test_a_setting_that_was_added_below_the_parameters_is_rejected(tmp_path):
    with pytest.raises(InvalidInputError, match=r":3: 'store' is below \[parameters\]"):
        load_settings(tmp_path, '[parameters]\nregion = "eu"\nstore = "postgresql://db/etl"')


def test_a_parameter_can_have_the_name_of_a_setting(tmp_path):
    assert load_settings(tmp_path, '[parameters]\nstore = "s3://b"').parameters == {
        "store": "s3://b"
    }


def test_a_misspelled_setting_is_matched_within_its_own_table(tmp_path):
    text = '[target_groups.g]\ninclude = [{ connection = "c", database = "x" }]'

    with pytest.raises(InvalidInputError, match="Did you mean 'databases'"):
        load_settings(tmp_path, text)


WINDOWS_SETTINGS = '[parameters]\r\ncity = "Zürich"\r\n'


def test_settings_can_have_a_byte_order_mark_and_crlf_line_endings(tmp_path):
    assert load_settings(tmp_path, WINDOWS_SETTINGS.encode("utf-8-sig")).parameters == {
        "city": "Zürich"
    }


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_settings_in_another_encoding_are_rejected(tmp_path, encoding):
    with pytest.raises(InvalidInputError, match="Save it as UTF-8"):
        load_settings(tmp_path, WINDOWS_SETTINGS.encode(encoding))


@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 5000 + "]" * 5000,
        "a = " + "{b = " * 5000 + "1" + "}" * 5000,
        "a" + ".a" * 5000 + " = 1",
    ],
    ids=["arrays", "inline tables", "dotted keys"],
)
def test_deeply_nested_settings_are_rejected(tmp_path, text):
    with pytest.raises(InvalidInputError, match=r"orchestrator\.toml"):
        load_settings(tmp_path, text)


@given(st.text(st.characters(codec="utf-8"), min_size=1))
def test_any_password_works_without_escaping(password):
    os.environ.update(PASSWORD=password, HOST="db", PORT="5433")

    url = make_url(expand_url("postgresql://etl:${PASSWORD}@${HOST}:${PORT}/etl?key=${PASSWORD}"))

    assert (url.password, url.host, url.port, url.query["key"]) == (password, "db", 5433, password)


def test_an_unset_variable_matters_only_where_it_is_used(tmp_path):
    project = load_settings(tmp_path, '[connections.db]\nurl = "postgresql://u:${UNSET}@h/d"')

    with pytest.raises(InvalidInputError, match="UNSET is not set"):
        expand_url(project.connections["db"])


def test_passwords_are_masked_and_other_values_are_not(tmp_path):
    os.environ.update(A="p@ss w/rd", REGION="europe", TOKEN="tok-123", EMPTY="")
    project = Project(
        tmp_path,
        broker="redis://:${EMPTY}@cache/0",
        connections={
            "a": "postgresql://etl:${A}@${REGION}/db",
            "b": f"mssql+pyodbc:///?odbc_connect={quote('DSN=x;PWD={se;cret};UID=etl')}",
            "c": "postgresql://etl:e@host/db",
        },
        parameters={"region": "${REGION}", "api": "${TOKEN}"},
    )

    masked = SecretMasker(project).mask(
        "p@ss w/rd p%40ss%20w%2Frd se;cret tok-123 europe etl:e@host"
    )

    assert masked == "*** *** *** *** europe etl:***@host"
    encoded = (quote("p@ss w/rd"), quote_plus("p@ss w/rd"), "p%40ss w%2frd")
    assert set(map(SecretMasker(project).mask, encoded)) == {"***"}


@pytest.mark.parametrize("target", ["unmounted/settings.toml", "orchestrator.toml"])
def test_inaccessible_settings_do_not_become_defaults(tmp_path, target):
    (tmp_path / "orchestrator.toml").symlink_to(target)

    with pytest.raises(InvalidInputError, match=r"Cannot read .*orchestrator\.toml"):
        Project.load(tmp_path)


def test_a_literal_value_is_masked_only_under_the_name_of_a_secret(tmp_path):
    names = ("db_password", "apiKey", "first_pass", "bypass", "token_count")
    project = Project(tmp_path, parameters={name: f"<{name}>" for name in names})

    masked = SecretMasker(project).mask(" ".join(project.parameters.values()))

    assert masked == "*** *** <first_pass> <bypass> <token_count>"
