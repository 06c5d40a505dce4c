"""Random operations on an incremental load neither lose nor duplicate a row.

A command may be rejected. The first load uses a staging table that its extract overwrites, which
exposes a lost row. The second appends to an output table, which also exposes a duplicate.
"""

import os
import random
from datetime import date, timedelta

import pytest

from tests.support.incremental import ENVIRONMENTS, IncrementalProject
from tests.support.process_xml import build_parameters, build_process, build_sql

#: Raise it for a longer search.
SEED_COUNT = int(os.environ.get("ORCHESTRATOR_TEST_LIFE_SEEDS", "2"))
STEP_COUNT = 30
COPY = """
CALL log_watermark(:SprockitExecutionId);
SELECT * FROM orders WHERE id > CAST(:SprockitProcessWatermark AS integer)
"""
LOG_WATERMARK = """
CREATE PROCEDURE log_watermark(execution_id integer) LANGUAGE plpgsql AS $$
DECLARE last_id integer := (SELECT MAX(id) FROM orders);
BEGIN
    CALL sprockit.usp__LogExecutionProperty(execution_id, 'SprockitProcessWatermark', last_id);
END $$
"""
CHECK = "<Check name='fault' connection='wh'>SELECT * FROM fault WHERE name = 'copy'</Check>"


class ProjectSimulation:
    def __init__(self, fixture_project, source_url, seed):
        self.fixture_project, self.source_url, self.random = (
            fixture_project,
            source_url,
            random.Random(seed),
        )
        self.project = IncrementalProject(fixture_project, source=source_url)
        self.environment = "prod"
        self.names = {"extract": "extract", "copy": "copy"}
        self.former_names = {}
        self.step_number = 0
        fixture_project.run_query("CREATE TABLE orders (id integer)", source_url)
        fixture_project.run("install-logging", "source")
        fixture_project.run_query(LOG_WATERMARK, source_url)
        self.define_processes()
        self.add_rows()

    def define_processes(self):
        def get_attributes(role):
            return {"renamedFrom": self.former_names[role]} if role in self.former_names else {}

        copy = build_process(
            self.names["copy"],
            build_sql(COPY) + build_parameters(SprockitProcessWatermark=0),
            extra=f'<OutputTable connection="wh" name="copied"/>{CHECK}',
            connection="source",
            **get_attributes("copy"),
        )
        others = self.project.build_processes(self.names["extract"], **get_attributes("extract"))
        self.fixture_project.write_processes(*others, copy)
        for environment in ENVIRONMENTS:
            assert self.run_command("configure", environment=environment) == 0

    def run_command(self, *arguments, environment=None):
        variables = (
            {"ORCHESTRATOR_ENV": "dev"} if (environment or self.environment) == "dev" else {}
        )
        result = self.fixture_project.run(*arguments, exit_code=None, **variables)
        print(variables, *arguments, f"exited with {result.exit_code}", result.output, sep=" ")
        return result.exit_code

    def choose_process(self):
        return self.random.choice([*self.names.values(), "load", "report", "unrelated"])

    def choose_date(self):
        return date(2027, 1, 1) + timedelta(days=self.random.randrange(3))

    def add_rows(self):
        first_id = len(self.project.source_ids) + 1
        self.project.add_source_rows(self.random.randint(1, 4))
        new_ids = f"generate_series({first_id}, {len(self.project.source_ids)})"
        self.fixture_project.run_query(f"INSERT INTO orders (id) SELECT {new_ids}", self.source_url)

    def submit_batch(self):
        self.add_rows()
        self.run_command("submit-batch")

    def submit_failing_batch(self):
        role = self.random.choice(["extract", "copy", "load", "report"])
        self.project.inject_failure(role, self.environment)
        self.random.choice([self.submit_batch, self.submit_batch, self.submit_selection])()
        self.project.clear_failures(self.environment)

    def submit_selection(self):
        self.add_rows()
        selector = self.random.choice(["{}", "{}", "+{}", "{}+"]).format(self.choose_process())
        day = self.random.choice([[], ["--date", self.choose_date()]])
        self.run_command("submit-batch", "--select", selector, *day)

    def restart_batch(self):
        self.run_command("restart")

    def rewind_process(self):
        self.run_command("rewind", self.choose_process())

    def run_backfill(self):
        selection = self.random.choice([[], ["--select", self.choose_process()]])
        self.run_command("backfill", "--from", self.choose_date(), "--to", "2027-01-03", *selection)

    def rename_process(self):
        role = self.random.choice(list(self.names))
        self.former_names[role], self.names[role] = self.names[role], f"{role}{self.step_number}"
        self.define_processes()

    def switch_environment(self):
        self.environment = "dev" if self.environment == "prod" else "prod"

    def add_column(self):
        self.fixture_project.run_query(
            f"ALTER TABLE orders ADD c{self.step_number} text", self.source_url
        )

    def run_random_step(self):
        self.step_number += 1
        weights = {
            self.submit_batch: 2,
            self.submit_failing_batch: 4,
            self.submit_selection: 4,
            self.restart_batch: 3,
            self.rewind_process: 3,
            self.run_backfill: 1,
            self.rename_process: 1,
            self.switch_environment: 1,
            self.add_column: 1,
        }
        self.random.choices(list(weights), list(weights.values()))[0]()

    def run_until_batch_succeeds(self):
        """Follow the hints in errors, without --abandon, until a full batch succeeds."""
        for _ in range(6):
            if self.run_command("submit-batch") == 0:
                return
            if self.run_command("restart") == 1:
                for failure in self.list_failed_process_names():
                    self.run_command("rewind", failure)
            self.run_command("submit-batch", "--select", "load+")
        pytest.fail(f"No batch of environment '{self.environment}' succeeds.")

    def list_failed_process_names(self):
        variables = {"ORCHESTRATOR_ENV": "dev"} if self.environment == "dev" else {}
        processes = self.fixture_project.run_json("status", **variables)["processes"]
        return [entry["name"] for entry in processes if entry["status"] in ("Errored", "Stopped")]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_each_environment_ends_with_every_source_row_exactly_once(local, create_database, seed):
    life = ProjectSimulation(local, create_database("postgresql"), seed)
    for _ in range(STEP_COUNT):
        life.run_random_step()

    for life.environment in ENVIRONMENTS:
        life.run_until_batch_succeeds()
        for table in ("fact", "copied"):
            assert life.project.get_loaded_ids(life.environment, table) == life.project.source_ids
