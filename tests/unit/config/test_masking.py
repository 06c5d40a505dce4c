"""Which values are masked as secrets, in which escaped forms, and which stay readable."""

import html
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.credential_patterns import mask_credentials
from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker, find_option_secrets
from orchestrator.config.variables import expand_url
from orchestrator.model.kinds import PackageOptions, PluginOptions, PropertyOverride
from orchestrator.model.process import Definition
from workers.report_buffer import HEAD_BYTES, TAIL_BYTES, OutputBuffer

ENCODERS = (
    str,
    quote,
    quote_plus,
    html.escape,
    lambda text: quote(quote(text, safe="")),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: ascii(text)[1:-1],
    lambda text: repr(text.encode())[2:-1],
    lambda text: text.replace("'", "''"),
    lambda text: text.replace("}", "}}"),
    lambda text: shlex.quote(f"{text} ")[1:-2],
)


@given(st.text("aZ7 /\\'\"%&+@:;{}<$\n\té€😀", min_size=2, max_size=12), st.sampled_from(ENCODERS))
def test_every_encoding_of_a_secret_is_masked_completely(tmp_path, middle, encode):
    masker = SecretMasker(Project(tmp_path), [f"q{middle}q"])
    encoded = encode(f"q{middle}q")

    assert masker.mask(f"( {encoded} )") == "( *** )"
    assert len(encoded) <= masker.max_secret_length


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://etl:{}@db/dw",
        "PGPASSWORD={} psql -h db",
        'export DB_PASS="{}"',
        "Server=sql1;User ID=etl;Password={};Encrypt=yes",
        "DSN=dw;PWD={{{}}};UID=etl",
        "host=db password={} dbname=dw",
        "ALTER ROLE etl PASSWORD '{}' LOGIN",
        "CREATE LOGIN etl WITH PASSWORD = N'{}'",
        "CREATE CREDENTIAL c WITH IDENTITY = 'etl', SECRET = '{}'",
        '{{"user": "etl", "password": "{}"}}',
        "{{'client_secret': '{}'}}",
        "load --db-password {} --verbose",
        "sqlcmd -S sql1 \\\n -U etl -P {} -Q 'SELECT 1'",
        "mysql -u etl -p{} dw",
        "osql.exe /S sql1 /U etl /P {} /Q go",
        "Invoke-Sqlcmd -Username etl -Password '{}' -Query go",
        "ConvertTo-SecureString -String '{}' -AsPlainText",
        r"net use Z: \\files\inbox {} /user:etl",
        r"net use \\files\inbox /user:etl {}",
        "psexec -u etl -p {} load.bat",
        "dtexec /FILE load.dtsx /DECRYPT {} /X86",
        "dtexec /SQL load /U etl /P {}",
        '/Par "$Project::SourcePassword(String)";{} /REPORTING E',
        '/Par "$Project::Pass";{} /REPORTING E',
        "dtexec -File load.dtsx -Decrypt {}",
        "sqlpackage /SourcePassword:{} /Action:Export",
        '$pass = "{}"',
        "DECLARE @pass varchar(20) = '{}'",
        "EXEC sp_addlinkedsrvlogin N'sql1', 'false', NULL, 'etl', '{}'",
        "DECLARE @password nvarchar(50) = N'{}'",
        "OPENROWSET('MSOLEDBSQL', 'sql1'; 'etl'; '{}', 'SELECT 1')",
        "curl -sS -u etl:{} https://api.example",
        "curl -H 'Authorization: Bearer {}' https://api.example",
        "https://blob.example/c?sv=1&sig={}&sp=r",
    ],
)
def test_a_credential_is_masked_by_pattern(template):
    assert mask_credentials(template.format("Tr0ub/4dor")) == template.format("***")


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("password", ["hunter2", "it''s two words", ",x)1"])
@pytest.mark.parametrize(
    "template",
    [
        "ALTER LOGIN a WITH PASSWORD = '{}'",
        "ALTER ROLE a PASSWORD '{}' VALID UNTIL 'infinity'",
        "EXEC p @old_password=N'', @password=N'{}', @name='a'",
        "EXEC sp_addlinkedsrvlogin N'sql1', 'false', NULL, 'etl', '{}'",
    ],
)
def test_a_credential_in_a_nested_string_is_masked(template, password, depth):
    text, expected = template.format(password), template.format("***")
    for _ in range(depth):
        text, expected = ("EXEC('{}')".format(sql.replace("'", "''")) for sql in (text, expected))

    assert mask_credentials(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"E'ALTER ROLE a PASSWORD \'hush\''", r"E'ALTER ROLE a PASSWORD \'***\''"),
        ('"password=""hush"" port=1"', '"password=""***"" port=1"'),
        ("UID=etl;Password=two words;Encrypt=yes", "UID=etl;Password=***;Encrypt=yes"),
        ("PASSWORD 'it''s cut", "PASSWORD '***"),
        ("redis://:p@ss@cache/0", "redis://:***@cache/0"),
        ("using sk_live_" + "0a" * 12, "using ***"),
        ("print('token='+t)\nValueError: the cause", "print('token='***\nValueError: the cause"),
        ("PASSWORD 'cut\nRows for t: 100", "PASSWORD '***\nRows for t: 100"),
        ("grep 'password=' a; password='hush'", "grep 'password=' a; password='***'"),
        ("export STRIPE_KEY=a1b2c3d4e5f6g7h8; load", "export STRIPE_KEY=***; load"),
        ("DB_PASS=7!xQ9zLm2", "DB_PASS=***"),
        ("- password: hush # the old one", "- password: *** # the old one"),
        ("password: 'two words'", "password: '***'"),
        ("db:\n  password: hush\n  port: 5432", "db:\n  password: ***\n  port: 5432"),
    ],
)
def test_a_credential_is_masked_to_its_end(text, expected):
    assert mask_credentials(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "PWD=/srv/etl",
        "UPDATE u SET token='',name='a'",
        "-- It's optional.\nEXEC p @password='', @name='a'",
        'PGPASSWORD="$DB_PASSWORD" psql',
        "postgresql://etl:${DB_PASSWORD}@db/dw",
        "http://db:8080/users/ops@example.com",
        'password authentication failed for user "etl"',
        "Invalid token: expected a name",
        "UPDATE u SET password = s.password, token=s.token WHERE secret=:secret",
        "token_count=12 bypass=1 first_pass=true primary_key=id",
        "mysql -P 3306 dw",
        "sqlcmd -S sql1 -i /Projects/load.sql",
        "POST /ChangePassword HTTP/1.1",
        "gpg -decrypt prices.gpg",
        "Invoke-Sqlcmd -Password $env:DB_PASSWORD -UsePassword:$true",
        "Connect-Server -Password (Get-Secret etl)",
        r"net use Z: \\files\inbox && load",
        "DECLARE @token char(1) = ',', @pass varchar(4) = 'FAIL'",
        "first_pass=1 tests_pass=40",
        "echo 'Rotating secret '\nload a",
        'url = "https://api.example?token=" + token',
        "PARTITION_KEY=orders-2026-01-08 SORT_KEY=customer_order_line_2",
    ],
)
def test_text_without_a_credential_is_unchanged(text):
    assert mask_credentials(text) == text


@pytest.mark.parametrize(
    ("variable", "value", "is_masked"),
    [
        ("STRIPE_KEY", "abcdefghij", True),
        ("PARTNER", "correct horse", True),
        ("PIN_SECRET", "1234", True),
        ("SHARD", "eu", False),
        ("AWS_REGION", "eu-central-1", False),
        ("TARGET_SCHEMA", "analytics", False),
        ("CUTOFF", "2026-01-31", False),
        ("INBOX", "/srv/etl/inbox", False),
        ("SINCE", "20260131", False),
        ("PIN", "20269931", True),
        ("PGHOST", "db.example.com", False),
        ("PGDATABASE", "warehouse", False),
        ("DB_USERNAME", "etl_loader", False),
        ("targetSchema", "analytics", False),
        ("PROFILE", "abcdefghij", True),
    ],
)
def test_a_parameter_from_a_variable_is_masked_unless_it_is_evidently_public(
    tmp_path, monkeypatch, variable, value, is_masked
):
    monkeypatch.setenv(variable, value)
    masker = SecretMasker(Project(tmp_path, parameters={"p": f"${{{variable}}}"}))

    assert masker.mask(value) == ("***" if is_masked else value)


def test_a_variable_after_a_slash_in_a_password_is_escaped(monkeypatch):
    monkeypatch.setenv("REST", "c@d")

    assert expand_url("postgresql://etl:a/b${REST}@db/dw") == "postgresql://etl:a/bc%40d@db/dw"


def test_a_key_that_contains_a_date_is_not_masked(tmp_path):
    masker = SecretMasker(Project(tmp_path, parameters={"partition_key": "orders-2026-01-08"}))

    assert masker.mask("Loaded orders-2026-01-08") == "Loaded orders-2026-01-08"


@pytest.mark.parametrize(
    "options",
    [
        PackageOptions(
            overrides=(
                PropertyOverride("Source.Password", "hush-hush"),
                PropertyOverride("Region", "europe"),
            )
        ),
        PluginOptions(frozendict(apiToken="hush-hush", region="europe", nodeCount=2)),
    ],
)
def test_secrets_are_found_among_the_options_of_a_kind(options):
    assert find_option_secrets(Definition("a", "Any", options=options)) == ["hush-hush"]


def test_truncated_output_keeps_no_credential_whose_name_was_truncated(tmp_path):
    output = OutputBuffer()
    output.write(b"." * HEAD_BYTES + b" password=" + b"hush ".ljust(TAIL_BYTES, b"."))

    assert "hush" not in output.get_text(SecretMasker(Project(tmp_path)))
