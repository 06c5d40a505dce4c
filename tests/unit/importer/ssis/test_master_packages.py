"""Splitting a master package into its tasks."""

import pytest

from orchestrator.importer.context import PackageDeployment
from tests.support.ssis_packages import (
    COMPLETION,
    FAILURE,
    build_constraint,
    build_container,
    build_copy_flow,
    build_expression,
    build_manager,
    build_package,
    build_package_task,
    build_sql_task,
    build_task,
    import_package,
)

A, B, C, D = map(build_sql_task, "abcd")
HANDLER = (
    f"<DTS:EventHandlers><DTS:EventHandler><DTS:Executables>{B}</DTS:Executables>"
    "</DTS:EventHandler></DTS:EventHandlers>"
)
VARIABLES = '<DTS:Variables><DTS:Variable DTS:ObjectName="v"/></DTS:Variables>'


def import_conditions(root, *parts):
    result, definitions = import_package(root, build_package(*parts))
    return result, [(definition.name, definition.run_on) for definition in definitions]


def test_the_order_satisfies_the_constraints_of_each_container(tmp_path):
    container = build_container("box", B, C, build_constraint("c", "b"))
    constraints = build_constraint("d", "box"), build_constraint("box", "a")

    _, definitions = import_package(tmp_path, build_package(A, container, D, *constraints))

    assert [definition.name for definition in definitions] == ["d", "c", "b", "a"]


def test_an_sql_task_commits_each_statement_on_the_connection_for_its_database(tmp_path):
    _, (definition,) = import_package(tmp_path, build_package(A))

    assert definition.body == "DELETE FROM dbo.a"
    assert (definition.connection, definition.transaction) == ("db", False)


def test_a_disabled_container_disables_its_tasks(tmp_path):
    container = build_container("box", B, build_copy_flow("a", "b"), Disabled="True")

    _, definitions = import_package(tmp_path, build_package(A, container))

    assert [(d.name, d.enabled) for d in definitions] == [
        ("a", True),
        ("b", False),
        ("flow", False),
    ]


def test_a_failure_handler_directly_follows_its_source(tmp_path):
    constraints = build_constraint("a", "b"), build_constraint("a", "c", Value=FAILURE)

    result, conditions = import_conditions(tmp_path, A, B, C, *constraints)

    assert conditions == [("a", "success"), ("c", "failure"), ("b", "success")]
    assert "SSIS ran this task only" not in result.xml


def test_a_completion_constraint_on_a_container_is_exact(tmp_path):
    container = build_container("box", A, B, build_constraint("a", "b"))

    result, conditions = import_conditions(
        tmp_path, container, C, build_constraint("box", "c", Value=COMPLETION)
    )

    assert conditions[2] == ("c", "completion")
    assert "SSIS ran this task only" not in result.xml


@pytest.mark.parametrize("value", [FAILURE, COMPLETION])
def test_a_task_that_now_runs_after_more_failures_is_marked(tmp_path, value):
    constraints = build_constraint("a", "b"), build_constraint("b", "c", Value=value)

    result, _ = import_conditions(tmp_path, A, B, C, *constraints)

    assert any(check.startswith("c: SSIS ran this task only") for check in result.checks)


WHOLE_PACKAGES = {
    "is a data flow": build_package(A, build_copy_flow("a", "b")),
    "is a loop": build_package(build_container("box", A, ExecutableType="STOCK:FOREACHLOOP")),
    "only SSIS can run": build_package(A, build_task("script", "<ScriptProject/>")),
    "has an event handler": build_package(A, extra=HANDLER),
    "runs in a transaction": build_package(build_container("box", A, TransactionOption="2")),
    "sets MaxErrorCount": build_package(A, MaxErrorCount="10"),
    "expression for Disable": build_package(
        build_sql_task("a", extra=build_expression("Disable"), Disabled="True")
    ),
    "through a variable": build_package(build_sql_task("a", bindings="<SQLTask:ResultBinding/>")),
    "passes a value to its": build_package(build_package_task("Child", "<ParameterAssignment/>")),
    "may use its variables": build_package(build_package_task("Missing"), extra=VARIABLES),
    "uses its variable v": build_package(build_package_task("Child"), extra=VARIABLES),
    "RetainSameConnection": build_package(A, managers=build_manager(Retain="True")),
    "matches no connection": build_package(
        A, managers=build_manager(connection_string="Server=crm;Database=Crm")
    ),
    "an expression decides": build_package(A, B, build_constraint("a", "b", EvalOp="3")),
    "no value of runOn matches": build_package(
        A, B, C, *(build_constraint(source, "c", LogicalAnd="False") for source in "ab")
    ),
    "also runs after a failure": build_package(
        A, B, C, build_constraint("a", "b", Value=COMPLETION), build_constraint("b", "c")
    ),
    "handles other failures": build_package(
        A, B, C, D, *(build_constraint(*pair, Value=FAILURE) for pair in ("ab", "cd"))
    ),
}


@pytest.mark.parametrize("reason", WHOLE_PACKAGES)
def test_a_package_that_cannot_be_split_stays_whole_with_the_reason(tmp_path, reason):
    child = build_package(build_sql_task("a", extra=build_expression("SqlStatementSource")))

    result, (definition,) = import_package(tmp_path, WHOLE_PACKAGES[reason], {"Child.dtsx": child})

    assert definition.body == "Sales.Sales.Main.dtsx"
    assert reason in result.xml.partition("stays one process, because")[2].splitlines()[0]


def test_child_packages_run_in_parallel_unless_they_share_a_table(tmp_path):
    flows = {"One": ("a", "b"), "Two": ("a", "c"), "Three": ("b", "d")}
    files = {f"{name}.dtsx": build_package(build_copy_flow(*flows[name])) for name in flows}
    constraints = build_constraint("One", "Two"), build_constraint("Two", "Three")

    result, _ = import_package(
        tmp_path, build_package(*map(build_package_task, flows), *constraints), files
    )

    assert (result.process_count, result.parallelism.depth) == (3, 2)


def test_a_foreign_key_orders_two_child_packages(tmp_path):
    schema_sql = "CREATE TABLE b (id int PRIMARY KEY)\nGO\nCREATE TABLE c (id int REFERENCES b)"
    files = {f"{name}.dtsx": build_package(build_copy_flow("a", name)) for name in "bc"}

    result, _ = import_package(
        tmp_path, build_package(*map(build_package_task, "bc")), files, schema_sql
    )

    assert result.parallelism.depth == 2


def test_the_deployment_names_each_child_and_its_environment(tmp_path):
    deployment = PackageDeployment("Etl", "Nightly", "Production")

    _, (child,) = import_package(
        tmp_path, build_package(build_package_task("Child")), deployment=deployment
    )

    assert (child.body, child.options.environment) == ("Etl.Nightly.Child.dtsx", "Production")
