"""The two projects that ship in the package: `demo` and `init`."""

import csv
import re
from collections import Counter
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture


def parse_report_totals(directory):
    """Return the total in `directory`/report.txt, and the rows under each heading."""
    headline, *sections = (directory / "report.txt").read_text().split("\n\n")
    figures = {"total": parse_amount(headline.split()[-2])}
    for section in sections:
        heading, *lines = section.splitlines()
        rows = (re.fullmatch(r" +(.+?) +([\d,]+\.\d\d) *#*", line).groups() for line in lines)
        figures[heading] = [(name, parse_amount(value)) for name, value in rows]
    return figures


def parse_amount(text):
    return Decimal(text.replace(",", ""))


def compute_expected_totals(directory, first_day="2025-01-01", top_products=5):
    """Compute the report's totals from the CSV files in `directory`.

    None of the demo's code is used.
    """

    def read_csv(name, *key):
        with (directory / f"data/{name}.csv").open(newline="") as file:
            rows = [{k: v.strip() for k, v in row.items()} for row in csv.DictReader(file)]
        return {"/".join(row[column] for column in key): row for row in rows}

    customers, orders = read_csv("customers", "customer_id"), read_csv("orders", "order_id")
    products, stores = read_csv("products", "product_id"), read_csv("stores", "store_id")
    by_store, by_segment, by_product = Counter(), Counter(), Counter()
    for line in read_csv("order_lines", "order_id", "line_number").values():
        order, product = orders[line["order_id"]], products[line["product_id"].upper()]
        is_sale = order["status"].lower() == "shipped" and order["order_date"] >= first_day
        if is_sale and line["quantity"].isdigit():
            value = int(line["quantity"]) * Decimal(product["price"])
            by_store[stores[order["store_id"].upper()]["name"]] += value
            by_segment[customers[order["customer_id"]]["segment"].lower() or "unknown"] += value
            by_product[product["name"]] += value
    return {
        "total": by_store.total(),
        "By store": by_store.most_common(),
        "By kind of customer": by_segment.most_common(),
        f"Top {top_products} products": by_product.most_common(top_products),
    }


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    """The output and the files of one `demo` command."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        recording.output = local.run("demo").stdout
        recording.directory = local.root / "orchestrator-demo"
        recording.report = (recording.directory / "report.txt").read_text()
    return recording


@pytest.mark.xdist_group("demo_run")
def test_the_demo_ends_done_and_prints_its_report(demo_run):
    assert "ended Done" in demo_run.output
    assert demo_run.report in demo_run.output


@pytest.mark.xdist_group("demo_run")
def test_the_demos_report_agrees_with_its_csv_files(demo_run):
    assert parse_report_totals(demo_run.directory) == compute_expected_totals(demo_run.directory)


@pytest.mark.xdist_group("demo_run")
def test_the_demo_archives_its_report(demo_run):
    assert list(read_files(demo_run.directory / "archive").values()) == [demo_run.report.encode()]


def test_a_second_run_of_the_demo_gives_the_same_report(local):
    first = local.run_json("demo", "shop")
    report = local.root / "shop/report.txt"
    initial_contents = report.read_text()
    report.unlink()

    second = local.run_json("demo", "shop")

    assert second["batch"]["id"] != first["batch"]["id"]
    assert {p["status"] for p in second["processes"]} == {"Done"}
    assert report.read_text() == initial_contents


def test_the_demo_is_an_ordinary_project_whose_parameters_can_be_changed(local):
    local.run("demo", "shop")
    directory = local.root / "shop"

    overrides = ["--param", "first_day=2025-03-01", "--param", "top_products=3"]
    local.run("submit-batch", *overrides, ORCHESTRATOR_PROJECT=str(directory))

    assert parse_report_totals(directory) == compute_expected_totals(directory, "2025-03-01", 3)


def test_the_demo_rejects_a_directory_with_other_files(local):
    notes = local.write_file("mine/notes.txt", "Keep this.")

    result = local.run("demo", "mine", exit_code=2)

    assert "not empty" in result.stderr
    assert read_files(local.root / "mine") == {notes: b"Keep this."}


@pytest.mark.installed
def test_the_demo_ignores_the_store_and_broker_in_the_environment(local, tmp_path):
    store = tmp_path / "real.db"

    result = local.run_json(
        "demo",
        ORCHESTRATOR_STORE=f"sqlite:///{store}",
        ORCHESTRATOR_BROKER=f"redis+socket://{tmp_path}/no-such-broker",
    )

    assert result["batch"]["status"] == "Done"
    assert not store.exists()
    assert not (local.root / ".orchestrator").exists()


@pytest.mark.installed
def test_init_creates_a_project_that_runs(local):
    local.run("init")

    result = local.run_json("submit-batch", "processes")

    assert result["batch"]["status"] == "Done"
    assert ".env" in (local.root / ".gitignore").read_text().splitlines()
    assert (local.root / "orchestrator.xsd").read_text() == local.run("xml-schema").stdout
    warehouse = f"sqlite:///{local.root}/warehouse.db"
    assert local.run_query("SELECT greeting FROM greetings", warehouse) == [("hello",)]


def test_init_never_overwrites_a_file(local):
    settings = local.write_file("orchestrator.toml", "# Mine.\n")
    ignore_file = local.write_file(".gitignore", "# Mine.\n")
    local.run("init")
    assert settings.read_text() == "# Mine.\n"
    assert ignore_file.read_text().startswith("# Mine.\n")
    assert ".env" in ignore_file.read_text().splitlines()

    local.write_processes(
        build_process("mine", build_command("true")), file="processes/example.xml"
    )
    initial_contents = read_files(local.root)

    assert local.run_json("init") == {"created": [], "updated": []}
    assert read_files(local.root) == initial_contents


def test_graph_says_to_configure_a_new_project(local):
    local.run("init")

    result = local.run("graph")

    assert result.stdout == ""
    assert "orchestrator configure" in result.stderr
