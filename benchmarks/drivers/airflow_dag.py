"""An Airflow DAG with a task for each node. Airflow reads this file again for every task."""

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, get_parsing_context

from benchmarks.drivers import GRAPH_FILE
from benchmarks.drivers.airflow_driver import DAG_ID
from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.task import run_node


def _add_tasks(graph: WorkloadGraph) -> None:
    task_ids = graph.build_identifiers()
    if running_task_id := get_parsing_context().task_id:
        # A worker needs only its own task. Building all would make each cost more in a large graph.
        name = next(name for name, task_id in task_ids.items() if task_id == running_task_id)
        _build_task(running_task_id, graph.nodes[name])
        return
    tasks = {name: _build_task(task_ids[name], node) for name, node in graph.nodes.items()}
    for name, task in tasks.items():
        task.set_upstream([tasks[predecessor] for predecessor in graph.nodes[name].needs])


def _build_task(task_id: str, node: WorkloadNode) -> PythonOperator:
    return PythonOperator(
        task_id=task_id,
        # Not `op_args`, which Airflow would render as templates and store.
        python_callable=lambda: run_node(node.name, node.seconds),
        do_xcom_push=False,
        show_return_value_in_logs=False,
    )


with DAG(DAG_ID, schedule=None) as dag:
    _add_tasks(WorkloadGraph.read_json(GRAPH_FILE))
