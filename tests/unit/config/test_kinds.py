"""Plugin kinds in process files."""

import sys

import pytest

from orchestrator.config.process_files.loader import read_process_text
from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.process import Definition
from orchestrator.model.records import decode_record, encode_record


@pytest.fixture
def parse_process(tmp_path):
    def parse_process(children="", attributes=""):
        xml = f'<Process name="a" {attributes}>\n{children}</Process>'
        return read_process_text(Project(tmp_path), "p.xml", xml)

    return parse_process


def get_definition(files):
    assert files.diagnostics == []
    return files.declarations["a"].definition


def test_a_plugin_element_selects_the_kind_and_sets_typed_options(install_plugin, parse_process):
    install_plugin()

    definition = get_definition(parse_process('<pipeline NAME="x" nodeCount="2" blocks="1"/>'))

    assert definition.kind == "Pipeline"
    assert definition.plugin_options == {"name": "x", "nodeCount": 2, "blocks": True}


def test_plugin_options_survive_storage(install_plugin, parse_process):
    install_plugin()
    definition = get_definition(parse_process('<Pipeline name="x" nodeCount="2" blocks="1"/>'))

    assert decode_record(encode_record(definition), Definition) == definition


def test_processes_with_different_plugin_options_run_different_work(install_plugin, parse_process):
    install_plugin()
    definitions = [get_definition(parse_process(f'<Pipeline name="{name}"/>')) for name in "xxy"]

    assert len({definition.work_key for definition in definitions}) == 2


@pytest.mark.parametrize(
    ("children", "attributes", "line", "expected"),
    [
        ("<Pipeline/>", "", 2, "<Pipeline> needs a 'name' attribute"),
        ("", 'Type="pipeline"', 1, "<Pipeline> needs a 'name' attribute"),
        ('<Pipeline name="x" nodeCont="1"/>', "", 2, "Did you mean 'nodeCount'?"),
        ('<Pipeline name="x" nodeCount="many"/>', "", 2, "has the invalid value 'many'"),
        ('<Pipeline name="x" nodeCount="0"/>', "", 2, "nodeCount of at least 1"),
        ('<Pipeline name="x">text</Pipeline>', "", 2, "cannot hold text"),
        ('<Pipeline name="x"/><Command>true</Command>', "", 1, "only one of"),
    ],
)
def test_an_invalid_plugin_element_is_reported_at_its_line(
    install_plugin, parse_process, children, attributes, line, expected
):
    install_plugin()

    (diagnostic,) = parse_process(children, attributes).diagnostics

    assert diagnostic.location.line == line
    assert expected in diagnostic.message


def test_a_plugin_element_is_unknown_without_its_plugin(parse_process):
    (diagnostic,) = parse_process('<Pipeline name="x"/>').diagnostics

    assert "has no element 'Pipeline'" in diagnostic.message


def test_a_kind_without_a_spec_is_selected_by_type(parse_process):
    definition = get_definition(parse_process(attributes='Type="ADF"'))

    assert (definition.kind, definition.body, definition.plugin_options) == ("ADF", "a", {})


@pytest.mark.parametrize(
    ("name", "expression", "expected"),
    [
        ("Other", "1 / 0", "cannot be loaded: ZeroDivisionError"),
        ("Other", "object()", "must refer to a KindSpec"),
        ("Other", "KindSpec('Different')", "with name='Other'"),
        ("sql", "KindSpec('sql')", "has the name of another kind"),
        ("Other", "KindSpec('Other', element='inputs')", "already has another meaning"),
    ],
)
def test_an_invalid_plugin_is_reported(
    tmp_path, install_plugin, parse_process, name, expression, expected
):
    metadata_directory = tmp_path / "invalid_plugin-1.dist-info"
    metadata_directory.mkdir()
    entry_points = f"[orchestrator.kinds]\n{name} = invalid_plugin:SPEC"
    (metadata_directory / "entry_points.txt").write_text(entry_points)
    source = f"from orchestrator.config.kinds import KindSpec\nSPEC = {expression}"
    (tmp_path / "invalid_plugin.py").write_text(source)
    sys.modules.pop("invalid_plugin", None)
    install_plugin(tmp_path)

    with pytest.raises(InvalidInputError, match=expected):
        parse_process("<Command>true</Command>")
