"""The batch that calls a SQL Server procedure."""

from orchestrator.databases.session import Procedure, ProcedureParameter
from orchestrator.databases.sqlserver.procedures import build_call_sql
from orchestrator.model.names import split_name


def build_call(bind_value):
    declared = [ProcedureParameter(name, "int", "int", True, False) for name in ("a", "unset")]
    procedure = Procedure(*split_name("[My.Db].dbo.[x]]; DROP TABLE t]"), "procedure", declared)
    return build_call_sql(procedure, {"a": "5"}, bind_value, try_catch=True)[0]


def test_each_part_of_a_name_is_quoted():
    sql = build_call(lambda _: "?")

    assert "= [My.Db].[dbo].[x]]; DROP TABLE t] @a = @sprockit_0;" in sql


def test_values_are_bound():
    values = []

    build_call(lambda value: values.append(value) or "?")

    assert values == [5]
