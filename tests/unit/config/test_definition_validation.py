"""The rules for definitions, applied to models that no XML produced."""

from pathlib import Path

import pytest

from orchestrator.config.default_connections import resolve_connections
from orchestrator.config.definition_validation import validate_definition
from orchestrator.config.project import Project
from orchestrator.model.kinds import (
    CopyOptions,
    PackageOptions,
    PluginOptions,
    ProcedureOptions,
    PropertyOverride,
)
from orchestrator.model.process import (
    DataCheck,
    Definition,
    OutputTable,
    Parameter,
    WaitCondition,
    WriteMode,
)

PROJECT = Project(
    Path(), connections={"Dw": "x", "Crm": "y"}, target_groups={"Shops": None}, pools={"io": 1}
)
ONE_CONNECTION_PROJECT = Project(Path(), connections={"Dw": "x"})
CHECK = DataCheck("c", "SELECT 1")
COPY_OPTIONS, TABLE = CopyOptions("t", "id"), OutputTable("Dw", "t")


def build_sql(connection="Dw", **fields):
    return Definition("a", "Sql", "SELECT 1", connection=connection, **fields)


def build_copy(body="", options=COPY_OPTIONS, table=TABLE, **fields):
    fields.setdefault("connection", "Crm")
    return Definition("a", "Copy", body, options=options, output_table=table, **fields)


def build_command(**fields):
    return Definition("a", "Command", "true", **fields)


@pytest.mark.parametrize(
    ("definition", "field", "expected"),
    [
        (Definition("a", "Command"), "body", "<Command> is empty"),
        (Definition("a", "Python", "load.py"), "body", "module:function"),
        (build_sql(None), "", "A <Sql> process needs a connection"),
        (build_sql("Dww"), "", "Did you mean 'Dw'?"),
        (build_sql(credentials="x"), "", "no connection 'x'"),
        (build_sql(pools=("cpu",)), "", "no pool 'cpu'"),
        (build_sql(None, target_group="x"), "", "no target group 'x'"),
        (build_sql(target_group="Shops"), "", "both a connection and a targetGroup"),
        (build_sql(max_parallelism=2), "", "but no targetGroup"),
        (Definition("a", "Procedure", "db.s.p", target_group="Shops"), "", "names a database"),
        (build_command(target_group="Shops"), "", "only <Sql>, <Copy> or a procedure"),
        (build_command(transaction=True), "", "asks for a transaction"),
        (build_command(infer=True), "", "no SQL to infer from"),
        (build_command(credentials="Dw"), "", "no database to log in to"),
        (build_command(options=PackageOptions("prod")), "", "has a <Package>"),
        (build_command(options=ProcedureOptions(False)), "", "does not take ProcedureOptions"),
        (Definition("a", "ADF", options=PluginOptions(frozendict(x=1))), "body", "no option 'x'"),
        (
            Definition(
                "a", "Ssis", options=PackageOptions(overrides=(PropertyOverride("p", ""),) * 2)
            ),
            "options",
            "sets one property twice",
        ),
        (build_command(parameters=(Parameter("p"),)), "", "either a 'value' or a 'from'"),
        (build_command(parameters=(Parameter("p", ""), Parameter("P", ""))), "", "given twice"),
        (build_command(output_table=OutputTable("Dw", "t")), "output_table", "only if it is <Sql>"),
        (build_sql(output_table=OutputTable("", "t")), "output_table", "needs a connection"),
        (
            build_sql(output_table=OutputTable("Dw", "t", WriteMode.REPLACE, shared=True)),
            "output_table",
            "cannot be shared",
        ),
        (build_copy("SELECT 1"), "body", "either a 'table', or a query"),
        (build_copy(options=None), "body", "either a 'table', or a query"),
        (build_copy(options=CopyOptions("t", None, 5)), "body", "but no 'cursor'"),
        (build_copy(table=None), "body", "<Copy> needs an <OutputTable>"),
        (build_copy(connection=None), "", "A <Copy> process needs a connection"),
        (build_copy(transaction=False), "", "always one transaction"),
        (build_copy(table=OutputTable("Dw", "t", WriteMode.REPLACE)), "output_table", "only new"),
        (
            build_copy(table=OutputTable("Dw", "t", WriteMode.MERGE)),
            "output_table",
            "needs a 'key'",
        ),
        (build_sql(output_table=OutputTable("Dw", "t", key=("id",))), "output_table", "no effect"),
        (
            build_copy(table=OutputTable("Dw", "t", shared=True, has_metadata_columns=False)),
            "output_table",
            "several sources",
        ),
        (build_sql(waits=(WaitCondition("f", "SELECT 1"),)), "waits", "either a 'file'"),
        (build_command(waits=(WaitCondition(query="SELECT 1"),)), "waits", "needs a connection"),
        (Definition("a", "Object", waits=(WaitCondition("f"),)), "waits", "is never run"),
        (build_sql(checks=(DataCheck("c", ""),)), "checks", "<Check> is empty"),
        (build_command(checks=(CHECK,)), "checks", "needs a connection"),
    ],
)
def test_a_broken_rule_is_reported_with_its_field(definition, field, expected):
    (diagnostic,) = validate_definition(definition, PROJECT)

    assert diagnostic.field == field
    assert expected in diagnostic.message


def test_a_diagnostic_has_the_index_of_the_invalid_item():
    definition = build_sql(checks=(CHECK, DataCheck("d", "SELECT 1", "Unknown")))

    (diagnostic,) = validate_definition(definition, PROJECT)

    assert (diagnostic.field, diagnostic.item_index) == ("checks", 1)


@pytest.mark.parametrize("value", [float("nan"), ["a"]])
def test_a_plugin_option_that_cannot_be_stored_is_reported(install_plugin, value):
    install_plugin()
    definition = Definition("a", "Pipeline", options=PluginOptions(frozendict(name=value)))

    (diagnostic,) = validate_definition(definition, PROJECT)

    assert "must be a string, a finite number or a Boolean" in diagnostic.message


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("Sql", "SELECT 1", "Dw"),
        ("Procedure", "dbo.p", "Dw"),
        ("Procedure", "Other.dbo.p", None),
        ("Ssis", "f.p.a.dtsx", "Dw"),
        ("Command", "true", None),
    ],
)
def test_the_only_connection_is_the_default_of_kinds_that_need_one(kind, body, expected):
    definition = resolve_connections(Definition("a", kind, body), ONE_CONNECTION_PROJECT)

    assert definition.connection == expected


def test_names_are_spelled_as_in_the_settings():
    definition = build_sql(None, target_group="SHOPS", credentials="crm")

    resolved = resolve_connections(definition, PROJECT)

    assert (resolved.target_group, resolved.credentials) == ("Shops", "Crm")


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (build_sql("Crm", checks=(CHECK,)), None),
        (build_command(connection="crm", checks=(CHECK,)), "Crm"),
        (Definition("a", "Ssis", "f.p.a.dtsx", connection="Crm", checks=(CHECK,)), None),
    ],
    ids=["own database", "connection of a command", "not the package catalog"],
)
def test_a_check_is_assigned_the_connection_of_its_process_only_for_a_command(definition, expected):
    assert resolve_connections(definition, PROJECT).checks[0].connection == expected
