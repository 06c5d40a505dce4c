"""The on-call actions in Chromium, against a coordinator service and a Celery fleet."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import Dashboard, launch_chromium
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture

expect.set_options(timeout=60_000)


@pytest.fixture(params=["postgresql", "sqlserver"])
def service_project(request, tmp_path, create_database, redis_server):
    """A project with a worker and a coordinator service, by the dialect of its store."""
    store = create_database(request.param, is_store=True)
    with closing(ProjectFixture(tmp_path / "project", store, redis_server.url)) as project:
        project.configure(
            build_process("extract", writes=["raw"]),
            build_process("load", reads=["raw"], writes=["sales"], owner="finance"),
            build_process("report", reads=["sales"]),
        )
        project.start_workers(1)
        project.start("coordinator").wait_for_output("leads")
        yield project


def confirm_action(page, action):
    """Follow the link to `action`, and double-click the button that confirms it."""
    page.get_by_role("link", name=action, exact=True).click()
    page.get_by_role("button", name=action, exact=True).dblclick()
    page.wait_for_url("**/batches/1")


def test_stop_restart_skip_and_rewind(service_project):
    project, dashboard = service_project, Dashboard(service_project)
    project.block_steps("extract")
    project.inject_failure("load")
    with launch_chromium() as browser:
        page = browser.new_page(base_url=dashboard.url)
        heading = page.locator("h1")
        page.goto(dashboard.login_link)
        page.get_by_role("link", name="Submit a batch").click()
        page.get_by_label("Your name").fill("Dana")
        page.get_by_role("button", name="Start this batch").dblclick()
        project.wait_until_steps_start("extract")

        confirm_action(page, "Stop")
        expect(heading).to_contain_text("Stopped")

        project.unblock_steps("extract")
        confirm_action(page, "Restart")
        expect(page.locator(".failure-card")).to_contain_text("load is broken")
        expect(heading).to_contain_text("Errored")

        confirm_action(page, "Skip")
        confirm_action(page, "Restart")
        expect(heading).to_contain_text("Done")
        expect(page.get_by_role("row", name="load")).to_contain_text("Skipped by Dana")

        project.clear_failure("load")
        page.get_by_role("link", name="load", exact=True).click()
        confirm_action(page, "Rewind")
        confirm_action(page, "Restart")
        expect(page.locator(".legend")).to_have_text("✓ 3 Done")

    assert project.trace.starts == ["extract", "extract", "load", "report", "load", "report"]
    assert [batch["runs"] for batch in dashboard.get_json("/api/batches")] == [4]
