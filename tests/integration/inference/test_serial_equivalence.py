"""Every order that a <Sequence> allows gives the result of running its steps one by one."""

import random
import re
from contextlib import closing

import pytest

from tests.support.process_xml import build_process, build_sql
from tests.support.serial_programs import (
    ScratchDatabase,
    build_sequence_xml,
    infer_graph,
    sort_by_priority,
)

PROGRAM_COUNT, STEP_COUNT = 20, 14
TABLES = [f"t{index}" for index in range(8)]
SCHEMA = [
    *(f"CREATE TABLE {name} (n int)" for name in (*TABLES, "work", "audit")),
    *(f"INSERT INTO {name} VALUES ({index})" for index, name in enumerate(TABLES)),
    "CREATE TABLE parent (n int PRIMARY KEY)",
    "CREATE TABLE child (n int REFERENCES parent ON DELETE CASCADE)",
    "INSERT INTO parent VALUES (0)",
    "CREATE VIEW recent AS SELECT n FROM t0",
]
DIALECT_SCHEMAS = {
    "sqlite": [
        "CREATE TRIGGER log AFTER INSERT ON t1 BEGIN INSERT INTO audit VALUES (new.n); END",
    ],
    "postgresql": [
        """CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO audit VALUES (new.n); RETURN new; END'""",
        "CREATE TRIGGER log AFTER INSERT ON t1 FOR EACH ROW EXECUTE FUNCTION log()",
        "CREATE PROCEDURE adjust() LANGUAGE sql AS 'UPDATE t2 SET n = n * 2'",
        "CREATE PROCEDURE define() LANGUAGE sql AS 'CREATE VIEW late AS SELECT * FROM t4'",
        "CREATE SEQUENCE ids",
        "CREATE TABLE numbered (id serial)",
    ],
}
#: Each template is one or more steps, separated by "|". `a` and `b` are tables, and `n` a number.
TEMPLATES = [
    "INSERT INTO {a} SELECT sum(n) + {n} FROM {b}",
    "UPDATE {a} SET n = n * 2 + {n}",
    "DELETE FROM {b}; INSERT INTO {b} SELECT * FROM {a}|UPDATE {a} SET n = {n}",
    "DELETE FROM work; INSERT INTO work SELECT n + 1 FROM {a}|INSERT INTO {b} SELECT * FROM work",
    "INSERT INTO parent VALUES ({n})|INSERT INTO child VALUES ({n})",
    "DELETE FROM parent WHERE n % 2 = {n} % 2",
    "INSERT INTO {a} SELECT count(*) FROM child",
    "INSERT INTO {a} SELECT count(*) FROM audit",
    "CREATE TEMP TABLE {a} AS SELECT * FROM {b}; "
    "INSERT INTO work SELECT * FROM {a}; DROP TABLE {a}",
    "SELECT sum(n) FROM {a}",
    "DROP TABLE IF EXISTS mart; CREATE TABLE mart AS SELECT * FROM {a}",
    "INSERT INTO {a} SELECT sum(n) FROM mart",
    "INSERT INTO {a} SELECT sum(n) FROM recent",
    "DROP VIEW recent; CREATE VIEW recent AS SELECT n FROM {a}",
    "CREATE TABLE c{n} (n int REFERENCES parent)|INSERT INTO parent VALUES ({n})"
    "|INSERT INTO c{n} VALUES ({n})",
]
DIALECT_TEMPLATES = {
    "sqlite": [],
    "postgresql": [
        "CALL adjust()",
        "CREATE OR REPLACE PROCEDURE adjust() LANGUAGE sql AS 'UPDATE {a} SET n = n + {n}'",
        "DO $$ BEGIN EXECUTE 'UPDATE ' || lower('{a}') || ' SET n = n + {n}'; END $$",
        "TRUNCATE parent CASCADE",
    ],
}


def parse_steps(text):
    """Split `text` into steps at each "|" that is not in "||", and each step into statements."""
    steps = re.split(r"(?<!\|)\|(?!\|)", text)
    return [[step] if "$$" in step else step.split("; ") for step in steps]


def generate_program(database, generator):
    """Return random steps that all succeed when they run one by one."""
    steps = []
    while len(steps) < STEP_COUNT:
        template = generator.choice([*TEMPLATES, *DIALECT_TEMPLATES[database.dialect]])
        a, b = generator.sample(TABLES, 2)
        steps += parse_steps(template.format(a=a, b=b, n=len(steps) + 1))
    results, _ = database.run_steps(steps, range(len(steps)))
    return [step for index, step in enumerate(steps) if results[index] is not None]


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, local, create_database):
    url = create_database(request.param)
    local.write_settings(dw=url)
    with closing(ScratchDatabase(url, [*SCHEMA, *DIALECT_SCHEMAS[request.param]])) as scratch:
        yield scratch


def test_a_random_program_gives_the_serial_result_in_any_allowed_order(local, database):
    reordered_count = 0
    for seed in range(PROGRAM_COUNT):
        generator = random.Random(seed)
        steps = generate_program(database, generator)
        graph, serial_order = infer_graph(local, steps), list(range(len(steps)))
        expected = database.run_steps(steps, serial_order)
        for priorities in (
            serial_order[::-1],
            *(generator.sample(serial_order, len(steps)) for _ in range(3)),
        ):
            order = sort_by_priority(graph, priorities)
            assert database.run_steps(steps, order) == expected, (seed, order, steps)
            reordered_count += order != serial_order
    assert reordered_count > 3 * PROGRAM_COUNT


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_an_indirect_dependency_orders_the_last_step(local, database):
    for text, earlier in {
        "INSERT INTO t3 SELECT * FROM recent|CREATE OR REPLACE VIEW recent AS SELECT * FROM t4"
        "|UPDATE t0 SET n = 9": 0,
        "INSERT INTO t1 VALUES (1)|CREATE OR REPLACE TRIGGER log BEFORE UPDATE ON t1 FOR EACH ROW "
        "EXECUTE FUNCTION suppress_redundant_updates_trigger()|DELETE FROM audit": 0,
        "DROP VIEW recent|DROP TABLE t0": 0,
        "INSERT INTO t3 SELECT nextval('ids')|INSERT INTO t4 SELECT nextval('ids')": 0,
        "SELECT setval('numbered_id_seq', 50)|INSERT INTO numbered DEFAULT VALUES": 0,
        "CREATE SCHEMA x; CREATE TABLE x.a (n int)|CREATE TABLE x.b (n int)": 0,
        "CREATE TYPE e AS ENUM ('a'); CREATE TABLE a (n e)|CREATE TABLE b (n e)": 0,
        "CALL define()|UPDATE t4 SET n = 7|INSERT INTO t3 SELECT * FROM late": 1,
    }.items():
        graph = infer_graph(local, parse_steps(text))
        assert earlier in graph.get_ancestors([len(graph) - 1]), text


def test_a_foreign_key_orders_two_output_tables(local, database):
    steps = [
        build_process(
            name, build_sql("SELECT 1 AS n"), extra=f'<OutputTable connection="dw" name="{name}"/>'
        )
        for name in ("parent", "t5", "child")
    ]
    assert list(map(infer_graph(local, steps).get_predecessors, range(3))) == [[], [], [0]]


def test_a_batch_of_a_random_program_gives_the_serial_tables(local, database):
    steps = generate_program(database, random.Random(0))
    _, expected = database.run_steps(steps, range(len(steps)))
    local.write_processes(build_sequence_xml(steps))
    local.run("submit-batch", "processes")
    assert database.read_tables() == expected
