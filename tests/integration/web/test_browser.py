"""The dashboard in Chromium."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.dashboard import Dashboard, launch_chromium
from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=30_000)

MARKUP_NAME = "<img src=x onerror=alert(1)>\"'</title>/../{{7*7}}&#?"


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    with closing(ProjectFixture(tmp_path_factory.mktemp("browser"))) as project:
        project.write_file("markup.txt", MARKUP_NAME)
        project.configure(
            build_process("extract", writes=["raw"]),
            build_process("load", reads=["raw"], writes=["sales"]),
            build_process("report", reads=["sales"]),
            build_process(
                MARKUP_NAME,
                build_command("cat markup.txt; exit 1"),
                writes=[MARKUP_NAME],
                group="markup",
            ),
            *(
                build_process(
                    f"step {index}", reads=[f"t{index}"], writes=[f"t{index + 1}"], group="long"
                )
                for index in range(120)
            ),
        )
        yield Dashboard(project, ORCHESTRATOR_TOKEN="the token")


@pytest.fixture(scope="module")
def logged_in_page(dashboard):
    with launch_chromium() as browser:
        logged_in_page = browser.new_page(base_url=dashboard.url)
        logged_in_page.goto("/")
        logged_in_page.get_by_label("Token").fill("the token")
        logged_in_page.keyboard.press("Enter")
        expect(logged_in_page.get_by_role("heading", name="Overview")).to_be_visible()
        yield logged_in_page


@pytest.fixture
def page(logged_in_page):
    """The shared page. The test fails on any script error, policy violation or dialog."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "dialog": lambda dialog: (errors.append(dialog.message), dialog.dismiss()),
        "console": lambda entry: errors.append(entry.text) if entry.type == "error" else None,
    }
    for event, listener in listeners.items():
        logged_in_page.on(event, listener)
    yield logged_in_page
    for event, listener in listeners.items():
        logged_in_page.remove_listener(event, listener)
    assert errors == []


def test_a_batch_updates_live_as_it_fails_and_is_restarted(dashboard, page):
    dashboard.project.block_steps("load")
    dashboard.project.inject_failure("load")
    page.goto("/submit?group=default")
    expect(page.get_by_text("3 processes of default will run")).to_be_visible()
    page.get_by_role("button", name="Start this batch").click()
    expect(page.locator("h1")).to_contain_text("Running")
    search = page.get_by_role("searchbox")
    search.fill("half-typed")

    dashboard.project.unblock_steps("load")

    expect(page.locator("h1")).to_contain_text("Errored")
    expect(page.locator(".failure-card")).to_contain_text("RuntimeError: load is broken")
    expect(page.locator(".failure-card .name-list")).to_have_text("report")
    expect(search).to_be_focused()
    expect(search).to_have_value("half-typed")

    dashboard.project.clear_failure("load")
    page.get_by_role("link", name="Restart").click()
    expect(page.locator(".name-list li")).to_have_text(["load", "report"])
    page.get_by_role("button", name="Restart").click()

    expect(page.locator("h1")).to_contain_text("Done")
    assert dashboard.project.trace.starts == ["extract", "load", "load", "report"]
    page.get_by_role("link", name="Timeline").click()
    # Each run has its own critical path.
    expect(page.locator("tbody a")).to_have_text(["extract", "load", "load", "report"])
    page.get_by_role("link", name="Events").click()
    expect(page.get_by_text("Restarted by the dashboard, from 127.0.0.1.")).to_be_visible()


def test_the_back_button_resets_the_submit_form_to_match_its_preview(page):
    page.goto("/submit?group=default")
    page.get_by_label("Selectors").fill("load")
    expect(page.get_by_role("button", name="Start this batch")).to_be_disabled()
    page.goto("/properties")

    page.go_back()

    expect(page.get_by_role("button", name="Start this batch")).to_be_enabled()
    expect(page.get_by_label("Selectors")).to_have_value("")


def test_markup_in_names_and_output_is_escaped(page):
    page.goto("/submit?group=markup")
    page.get_by_role("button", name="Start this batch").click()
    expect(page.locator("h1")).to_contain_text("Errored")
    batch_url = page.url

    def assert_name_is_escaped():
        expect(page.locator("main")).to_contain_text(MARKUP_NAME)
        expect(page.locator("main img")).to_have_count(0)

    assert_name_is_escaped()
    for view in ("timeline", "graph", "restart"):
        page.goto(f"{batch_url}/{view}")
        assert_name_is_escaped()
    page.get_by_role("link", name=MARKUP_NAME).click()
    expect(page.get_by_label("Output")).to_contain_text(MARKUP_NAME)
    page.locator(".description-list").get_by_role("link", name=MARKUP_NAME).click()
    assert_name_is_escaped()
    page.goto(batch_url)
    page.get_by_role("link", name="Skip", exact=True).click()
    page.get_by_label("Reason").fill(MARKUP_NAME)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Events").click()
    assert_name_is_escaped()


def test_a_large_graph_shows_only_the_nodes_around_its_first(page):
    page.goto("/graph?group=long")

    expect(page.get_by_text("24 of 120, around step 0")).to_be_visible()


def test_the_first_tab_stop_skips_to_the_content(page):
    page.goto("/graph?group=long")

    page.keyboard.press("Tab")

    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()


def test_a_search_by_keyboard_moves_the_graph_to_the_match(page):
    page.goto("/graph?group=long")

    page.keyboard.type("/step 60\n")

    node = page.locator(".node.focused")
    expect(node).to_have_attribute("data-name", "step 60")
    page.wait_for_load_state()
    expect(node).to_be_in_viewport()


@pytest.fixture
def focused_node(page):
    """The node `step 60`, at the center of the large graph."""
    page.goto("/graph?group=long&search=step+60")
    node = page.locator(".node.focused")
    expect(node).to_be_in_viewport()
    return node


def test_an_arrow_key_pans_the_graph(page, focused_node):
    initial_box = focused_node.bounding_box()

    page.locator("#graph").press("ArrowRight")

    assert focused_node.bounding_box()["x"] == pytest.approx(initial_box["x"] - 80, abs=1)


def test_the_plus_key_zooms_the_graph_in(page, focused_node):
    initial_box = focused_node.bounding_box()

    page.locator("#graph").press("+")

    assert focused_node.bounding_box()["width"] > initial_box["width"]


def test_a_drag_pans_a_zoomed_graph_by_the_distance_of_the_pointer(page, focused_node):
    page.locator("#graph").press("+")
    box = focused_node.bounding_box()

    page.mouse.move(box["x"] + 20, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 70, box["y"] + 10, steps=2)
    page.mouse.up()

    assert focused_node.bounding_box()["x"] == pytest.approx(box["x"] + 50, abs=2)


@pytest.mark.usefixtures("focused_node")
def test_typing_a_search_dims_the_other_nodes(page):
    page.keyboard.type("/step 6")

    expect(page.locator(".node:not(.dimmed)")).to_have_count(10)


@pytest.mark.usefixtures("focused_node")
def test_a_node_is_opened_by_keyboard(page):
    page.locator("#graph").press("Tab")
    page.keyboard.press("Enter")

    expect(page).to_have_url(re.compile(r"/process\?name=step"))


@pytest.mark.parametrize("viewport_width", [390, 1440])
def test_the_sidebar_clips_no_link_or_button(page, request, viewport_width):
    initial_size = page.viewport_size
    request.addfinalizer(lambda: page.set_viewport_size(initial_size))
    page.set_viewport_size({"width": viewport_width, "height": 900})
    page.goto("/properties")

    page.get_by_text("Times are in").evaluate(
        "label => label.textContent = 'Times are in America/Argentina/Buenos_Aires'"
    )

    for selector in (".sidebar", ".sidebar nav", ".sidebar footer"):
        assert page.locator(selector).evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_the_theme_follows_the_system_until_it_is_chosen(page):
    light, dark = "rgb(245, 246, 249)", "rgb(15, 18, 24)"
    page.goto("/properties")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)

    page.get_by_role("button", name="Switch theme").press("Enter")
    page.reload()

    expect(page.locator("body")).to_have_css("background-color", light)
