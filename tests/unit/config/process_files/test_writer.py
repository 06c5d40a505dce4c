"""Definitions survive a round trip through the writer and the parser."""

import random
from copy import replace
from pathlib import Path

import pytest
from msgspec import structs

from orchestrator.config.definition_validation import validate_definition
from orchestrator.config.process_files.loader import read_process_files, read_process_text
from orchestrator.config.process_files.writer import ProcessEntry, format_process_file
from orchestrator.config.project import Project
from orchestrator.model.kinds import (
    CopyOptions,
    LoadOptions,
    PackageOptions,
    PluginOptions,
    ProcedureOptions,
    PropertyOverride,
)
from orchestrator.model.process import (
    DataCheck,
    Definition,
    Output,
    OutputTable,
    Parameter,
    RetryOverrides,
    RunCondition,
    WaitCondition,
    WriteMode,
)
from orchestrator.model.records import Record

CONNECTIONS = ("Dw", "Crm EU")
PROJECT = Project(
    Path(),
    connections=dict.fromkeys(CONNECTIONS, "x"),
    target_groups={"Shops": None},
    pools={"io": 1, "cpu": 1},
)
TEXT_FRAGMENTS = (*"a7 \t\n\r<>&\"'é😀", "--", "]]>", "&amp;", "${X}", "\n  ")
#: `configure` derives these, so no file has them.
DERIVED_FIELDS = {
    (Definition, "inferred"),
    (Definition, "output_references"),
    (Definition, "former_names"),
}


class DefinitionGenerator(random.Random):
    """Generates valid definitions of every kind, in which any field can differ from its default."""

    def generate_definition(self, index):
        name = f"{self.generate_name()}{index}{self.choice(['', '', '.dtsx'])}"
        definition = Definition(
            name,
            **self.generate_kind_fields(name),
            inputs=self.generate_items(self.generate_name),
            outputs=self.generate_items(self.generate_output),
            after=self.generate_items(self.generate_name),
            parameters=tuple(map(self.generate_parameter, range(self.randrange(3)))),
            **self.choose_random_fields(
                group=self.generate_name(),
                connection=self.choice(CONNECTIONS),
                description="Loads <all> orders & refunds.",
                owner="sales data",
                tags=("raw", "Month end"),
                queue="gpu",
                pools=tuple(self.sample(["io", "cpu"], self.randint(1, 2))),
                deadline=self.choice(["06:30", "23:59:59"]),
                priority=self.randint(-1000, 1000),
                estimate_seconds=self.choice([0.0, 1e-7, self.uniform(0, 1000)]),
                timeout_seconds=self.uniform(1, 1000),
                enabled=False,
                when="is_full",
                sequence=f"sequence {index}",
                run_on=RunCondition.FAILURE,
                is_barrier=True,
                log_level=self.randrange(256),
                log_property_updates=True,
                transaction=False,
                retry=self.generate_retry(),
                renamed_from=self.generate_name(),
            ),
        )
        if definition.traits.is_transfer:
            return self.add_transfer_fields(definition)
        if definition.traits.runs_sql:
            return self.add_queries(self.add_sql_fields(definition))
        return self.add_queries(definition) if definition.traits.is_runnable else definition

    def generate_kind_fields(self, name):
        plugin_values = self.choose_random_fields(
            nodeCount=self.randint(1, 9), blocks=self.generate_boolean()
        )
        kind, body, options = self.choice(
            [
                ("Sql", self.generate_script(), None),
                ("Command", self.generate_script().replace("\n", "\nx"), None),
                ("Python", "etl.orders:load", None),
                (
                    "Pipeline",
                    "",
                    PluginOptions(frozendict(plugin_values, name=self.generate_text())),
                ),
                ("Procedure", self.choice([name, "dbo.p"]), self.generate_procedure_options()),
                ("Ssis", self.choice([name, "f.p.a.dtsx"]), self.generate_package_options()),
                ("Copy", self.generate_script(), None),
                ("Copy", "", CopyOptions("db.s.[a b]", "Modified At", self.randint(1, 99))),
                (
                    "Load",
                    "",
                    LoadOptions("in/*.csv", ";", "cp1252", "%d.%m.%Y", ",", "csv", 2, 4, 0),
                ),
                ("Load", "", LoadOptions("a", column_names=("a", "b"), column_types_text="a text")),
                ("Load", "", LoadOptions("a", "\t", null_marker="NULL", on_change="replace")),
                ("Object", name, None),
                ("ADF", name, None),
            ]
        )
        has_element = kind in ("Sql", "Command", "Python", "Pipeline", "Copy", "Load")
        is_resource = not has_element or self.generate_boolean()
        return {"kind": kind, "body": body, "options": options, "is_resource": is_resource}

    def add_transfer_fields(self, definition):
        return replace(
            definition,
            infer=definition.traits.runs_sql,
            is_supplemented=definition.traits.runs_sql and bool(definition.outputs),
            connection=self.choice(CONNECTIONS),
            transaction=None,
            output_table=OutputTable(self.choice(CONNECTIONS), "t"),
        )

    def add_sql_fields(self, definition):
        infer = self.generate_boolean()
        fields = {
            "infer": infer,
            "is_supplemented": infer and bool(definition.outputs) and self.generate_boolean(),
            "connection": self.choice(CONNECTIONS),
            "transaction": self.choice([None, True, False]),
            "skip_unchanged": self.choice([None, True, False]),
            **self.choose_random_fields(
                credentials="Dw", output_table=self.generate_output_table()
            ),
        }
        if definition.traits.is_sql_script and self.generate_boolean():
            fields |= {"connection": None, "target_group": "Shops"}
            fields |= self.choose_random_fields(max_parallelism=3)
        return replace(definition, **fields)

    def add_queries(self, definition):
        runs_sql = definition.traits.runs_sql
        connections = [*CONNECTIONS, None] if runs_sql else CONNECTIONS

        def generate_wait():
            times = self.choose_random_fields(
                every=self.uniform(1, 99), timeout=self.uniform(0, 99)
            )
            if self.generate_boolean():
                return WaitCondition(file=self.generate_script(), **times)
            return WaitCondition(None, self.generate_script(), self.choice(connections), **times)

        def generate_check():
            return DataCheck(self.generate_name(), self.generate_script(), self.choice(connections))

        checks = self.generate_items(generate_check)
        analyzes_checks = checks and (definition.infer if runs_sql else self.generate_boolean())
        return replace(
            definition,
            waits=self.generate_items(generate_wait),
            checks=checks,
            check_reads=() if analyzes_checks else None,
        )

    def generate_output(self):
        fields = self.choose_random_fields(shared=True, index_rebuild_mode=self.randrange(3))
        return Output(self.generate_name(), **fields)

    def generate_output_table(self):
        fields = self.choose_random_fields(
            batch_size=self.randint(1, 9999), ignores_extra_columns=True
        )
        fields |= self.choice(
            [
                {"has_metadata_columns": False},
                {"mode": WriteMode.REPLACE},
                {"mode": WriteMode.MERGE, "key": ("id", "Order No")},
                {"shared": True},
            ]
        )
        return OutputTable(self.choice(CONNECTIONS), self.choice(["t", "s.[a b]"]), **fields)

    def generate_parameter(self, index):
        fields = self.choice([{"value": self.generate_text()}, {"source": "batch_date"}])
        return Parameter(f"p{index}", **fields)

    def generate_retry(self):
        return RetryOverrides(
            **self.choose_random_fields(
                attempts=self.randrange(3),
                initial_interval=self.choice([0.0, 0.25]),
                max_interval=self.uniform(0, 99),
                multiplier=self.uniform(1, 9),
                on="time ?out|<busy>",
            )
        )

    def generate_procedure_options(self):
        fields = self.choose_random_fields(try_catch=False, fail_on_return_code=False)
        return ProcedureOptions(**fields) if fields else None

    def generate_package_options(self):
        fields = self.choose_random_fields(
            environment=self.generate_name(),
            logging_level="Verbose",
            use_32_bit=True,
            overrides=tuple(PropertyOverride(rf"\P.{i}", self.generate_text()) for i in range(2)),
        )
        return PackageOptions(**fields) if fields else None

    def generate_text(self):
        return "".join(self.choices(TEXT_FRAGMENTS, k=self.randrange(8)))

    def generate_script(self):
        return f"x{self.generate_text()}x"

    def generate_name(self):
        return self.choice(["a", "dbo.Orders", "[a b].<c>&", "données/é.csv", 'it\'s "x"'])

    def generate_items(self, generate_item):
        return tuple(generate_item() for _ in range(self.randrange(3)))

    def choose_random_fields(self, **fields):
        return {name: value for name, value in fields.items() if self.generate_boolean()}

    def generate_boolean(self):
        return self.random() < 0.5


def generate_definitions(seed):
    return list(map(DefinitionGenerator(seed).generate_definition, range(200)))


def walk_fields(value):
    """Yield each field of each record in `value`, with whether it differs from its default."""
    if isinstance(value, Record):
        for field in structs.fields(value):
            field_value = getattr(value, field.name)
            yield (type(value), field.name), field_value != field.default
            yield from walk_fields(field_value)
    elif isinstance(value, tuple):
        for item in value:
            yield from walk_fields(item)


def get_definitions(files):
    assert files.diagnostics == []
    return [declaration.definition for declaration in files.declarations.values()]


@pytest.mark.parametrize("seed", range(5))
def test_valid_definitions_survive_a_round_trip(install_plugin, seed):
    install_plugin()
    definitions = generate_definitions(seed)
    assert [error for d in definitions for error in validate_definition(d, PROJECT)] == []

    xml = format_process_file(map(ProcessEntry, definitions))

    parsed_definitions = get_definitions(read_process_text(PROJECT, "p.xml", xml))
    for parsed, expected in zip(parsed_definitions, definitions, strict=True):
        assert parsed == expected


def test_the_round_trip_covers_every_field():
    """Check that `DefinitionGenerator` sets every field except DERIVED_FIELDS.

    A new field fails this test until the generator, and so the writer, handles it.
    """
    fields = [f for seed in range(3) for f in walk_fields(tuple(generate_definitions(seed)))]

    unset_fields = {field for field, _ in fields} - {field for field, is_set in fields if is_set}

    assert unset_fields == DERIVED_FIELDS


def test_defaults_are_not_written():
    xml = format_process_file([ProcessEntry(Definition("a", "Command", "true"))])

    assert xml.split() == [
        "<Processes>",
        "<Process",
        'name="a">',
        "<Command>true</Command>",
        "</Process>",
        "</Processes>",
    ]


def test_a_script_path_is_written_in_place_of_the_body(tmp_path):
    definition = Definition("a", "Sql", "SELECT 1", connection="Dw")
    (tmp_path / "a.sql").write_text("SELECT 2")
    path = tmp_path / "p.xml"

    path.write_text(format_process_file([ProcessEntry(definition, script_path="a.sql")]))

    assert get_definitions(read_process_files(PROJECT, [path])) == [
        replace(definition, body="SELECT 2")
    ]


def test_a_comment_can_have_any_text():
    definition, comments = Definition("a", "Command", "true"), ["a --- b\x00-->", "-"]

    xml = format_process_file([ProcessEntry(definition, comments)], comments)

    assert get_definitions(read_process_text(PROJECT, "p.xml", xml)) == [definition]
