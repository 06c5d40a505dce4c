"""The writes that a real coordinator records, as commands, pages and metrics show them."""

from orchestrator.config.project import Project
from orchestrator.operations.reports import overview
from orchestrator.store import batch_jobs
from orchestrator.store.schema import open_store
from tests.support.dashboard import Dashboard
from tests.support.process_xml import build_process, build_sql


def list_stale_names_during_a_reload(project):
    """Return the overview's stale resources, as if a coordinator were about to repeat the batch."""
    with open_store(project) as store:
        (group,) = overview.list_group_reports(project, store)
        with store.connect() as connection:
            process_ids = batch_jobs.load_process_ids(connection, group.header.batch.id)
        group = group._replace(upcoming_ids=process_ids)
        resources = overview.list_unattended_stale_resources(project, store, [group])
    return [resource.key.rpartition(".")[2] for resource in resources]


def test_a_load_that_fails_after_emptying_its_table_is_stale_until_it_is_repeated(local):
    url = f"sqlite:///{local.root}/w.db"
    local.write_settings("resources.orders.max_age_hours = 1", warehouse=url)
    local.run_query("CREATE TABLE orders (n INTEGER CHECK (n > 0))", url)
    script = build_sql("DELETE FROM orders; INSERT INTO orders VALUES (:n)")
    local.configure(
        build_process("load", script, transaction="false", owner="sales data", tags="raw")
    )
    local.run("submit-batch", "--param", "n=1")
    empty_batch = local.run_json("submit-batch", "--select", "state:stale+")
    assert (empty_batch["batch"]["status"], empty_batch["processes"]) == ("Done", [])

    local.run("submit-batch", "--select", "tag:raw", "--param", "n=0", exit_code=1)

    dashboard = Dashboard(local)
    page = dashboard.get("/resource?name=orders").text
    assert "Its last load failed part-way" in page
    assert "Stale</span>" in page
    assert '<a href="/batches/3">' in page
    assert "sales data" in dashboard.get("/process?name=load").text
    assert 'is_stale{resource="warehouse.main.orders"} 1.0' in dashboard.get("/metrics").text
    assert any("(owner: sales data)" in a["title"] for a in dashboard.get_json("/api/alerts"))
    local.write_settings(warehouse=url)
    assert list_stale_names_during_a_reload(Project(local.root)) == ["orders"]
    local.run("submit-batch", "--select", "state:failed", "--param", "n=1", "--abandon")
    assert dashboard.get_json("/api/freshness?stale=true") == []
    assert "Stale</span>" not in dashboard.get("/resource?name=orders").text
