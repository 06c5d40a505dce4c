"""The inputs and outputs of a package that stays one process."""

import pytest

from tests.support.ssis_packages import (
    TABLES_SQL,
    build_component,
    build_copy_flow,
    build_data_flow,
    build_expression,
    build_manager,
    build_package,
    build_package_task,
    build_sql_task,
    build_task,
    declare_namespaces,
    import_package,
)

FLOW = build_copy_flow("dbo.a", "b")


def import_resources(root, xml, *arguments):
    _, (definition,) = import_package(root, xml, *arguments)
    assert not definition.is_barrier
    return list(definition.inputs), [output.name for output in definition.outputs]


def test_a_data_flow_gives_its_tables(tmp_path):
    assert import_resources(tmp_path, build_package(FLOW)) == (["db.dbo.a"], ["db.dbo.b"])


def test_a_procedure_with_parameter_markers_gives_its_tables(tmp_path):
    package = build_package(FLOW, build_sql_task("call", "EXEC ? = dbo.p ?, ? OUTPUT"))
    schema_sql = f"{TABLES_SQL}CREATE PROCEDURE dbo.p @x int, @y int OUTPUT AS DELETE FROM dbo.c"

    assert import_resources(tmp_path, package, None, schema_sql)[1] == ["db.dbo.b", "db.dbo.c"]


def test_a_flat_file_and_a_lookup_are_inputs(tmp_path):
    flow = build_data_flow(
        build_component("FlatFileSource", "Prices"),
        build_component("Lookup", SqlCommand="SELECT * FROM dbo.a"),
    )
    managers = build_manager() + build_manager("Prices", r"C:\in\prices.csv", "FLATFILE")

    inputs, _ = import_resources(tmp_path, build_package(flow, managers=managers))

    assert inputs == [r"C:\in\prices.csv", "db.dbo.a"]


def test_a_project_connection_manager_is_read_from_its_file(tmp_path):
    package = build_package(FLOW.replace("Package.Conn", "Project.Conn"), managers="")
    files = {"Dw.conmgr": declare_namespaces(build_manager())}

    assert import_resources(tmp_path, package, files)[1] == ["db.dbo.b"]


def test_child_packages_add_their_tables_despite_a_cycle(tmp_path):
    package = build_package(FLOW, build_package_task("Child"))
    files = {"child.dtsx": build_package(build_sql_task("c"), build_package_task("Main"))}

    assert import_resources(tmp_path, package, files)[1] == ["db.dbo.b", "db.dbo.c"]


def test_a_disabled_task_adds_no_table(tmp_path):
    package = build_package(FLOW, build_sql_task("c", Disabled="True"))

    assert import_resources(tmp_path, package)[1] == ["db.dbo.b"]


BARRIER_PACKAGES = {
    "only SSIS can run": build_package(FLOW, build_task("script", "<ScriptProject/>")),
    "unsupported type": build_package(FLOW, build_data_flow(build_component("Custom"))),
    "no constant table": build_package(
        FLOW, build_data_flow(build_component("OLEDBSource", AccessMode="1", OpenRowset="a"))
    ),
    "an expression sets": build_package(
        build_copy_flow("a", "b", extra=build_expression("[Source].[SqlCommand]"))
    ),
    "a statement of": build_package(FLOW, build_sql_task("a", "EXEC (?)")),
    "not in the same directory": build_package(FLOW, build_package_task("Missing")),
    "matches no connection": build_package(
        FLOW, managers=build_manager(extra=build_expression("ConnectionString"))
    ),
}


@pytest.mark.parametrize("reason", BARRIER_PACKAGES)
def test_a_package_with_unknown_resources_is_a_barrier_with_the_known_ones(tmp_path, reason):
    result, (definition,) = import_package(tmp_path, BARRIER_PACKAGES[reason])

    assert definition.is_barrier
    assert definition.outputs[0].name.endswith(".dbo.b")
    assert any(reason in check for check in result.checks)
