"""Parsing process files into definitions and diagnostics."""

import pytest

from orchestrator.config.process_files import loader
from orchestrator.config.process_files.loader import SizeLimitError, read_process_files
from orchestrator.config.project import Project
from orchestrator.model.kinds import ProcedureOptions
from orchestrator.model.process import Definition, Output, Parameter
from tests.support.graphs import get_predecessor_names


@pytest.fixture
def read_xml(tmp_path):
    def read_xml(content, **other_files):
        for name, data in {"p_xml": content, **other_files}.items():
            path = tmp_path / name.replace("_", ".")
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_process_files(Project(tmp_path, connections={"Db": "x"}), [tmp_path])

    return read_xml


def get_definitions(files):
    assert not files.diagnostics
    return [declaration.definition for declaration in files.declarations.values()]


def test_element_and_attribute_names_are_case_insensitive(read_xml):
    files = read_xml(
        """<PROCESS NAME="a" loglevel="0" Priority="5" enabled="FALSE" estimate="2.5">
          <inputs><resource Name="x"/></inputs>
          <Outputs><Resource name="y" SHARED="true" indexRebuildMode="2"/></Outputs>
          <parameters><parameter name="p" value=""/><Parameter name="q" from="p"/></parameters>
          <sql>SELECT <!-- a note -->1 <![CDATA[< 2]]></sql>
        </PROCESS>"""
    )

    assert get_definitions(files) == [
        Definition(
            "a",
            "Sql",
            "SELECT 1 < 2",
            inputs=("x",),
            outputs=(Output("y", True, 2),),
            parameters=(Parameter("p", ""), Parameter("q", source="p")),
            infer=True,
            is_supplemented=True,
            connection="Db",
            priority=5,
            estimate_seconds=2.5,
            enabled=False,
            log_level=0,
        )
    ]


def test_a_process_with_no_body_is_a_procedure_or_a_package(read_xml):
    files = read_xml(
        '<Processes><Process name="Db.dbo.usp_A"/><Process name="f.p.B.dtsx"/></Processes>'
    )

    assert [definition.kind for definition in get_definitions(files)] == ["Procedure", "Ssis"]


def test_sprockit_2_paths_connect_through_tables_views_and_each_other(read_xml):
    files = read_xml(
        """<Processes>
          <Process Path="in/One" Type="ADF">
            <Produces><Output Path="[W].[s].[T]"/></Produces>
          </Process>
          <Process Path="in/Two" Type="ADF">
            <Produces><Output Path="[W].[s].[T]"/></Produces>
          </Process>
          <Process Path="[W].[s].[T]" Type="TABLE"/>
          <Process Path="[W].[s].[V]" Type="VIEW">
            <Requires><Input Path="W.s.T"/></Requires>
          </Process>
          <Process Path="out/Mart" Type="ADF" DefaultWatermark="1900" LogPropertyUpdates="0">
            <Requires><Input Path="[W].[s].[V]"/></Requires>
          </Process>
          <Process Path="out/Mail" Type="ADF">
            <Requires><Input Path="out/Mart"/></Requires>
          </Process>
        </Processes>"""
    )

    definitions = get_definitions(files)
    assert [d.kind for d in definitions] == ["ADF", "ADF", "Object", "Object", "ADF", "ADF"]
    assert definitions[0].outputs[0].shared
    assert definitions[4].parameters == (Parameter("SprockitProcessWatermark", "1900"),)
    assert get_predecessor_names(definitions) == {
        "in/One": [],
        "in/Two": [],
        "[W].[s].[T]": ["in/One", "in/Two"],
        "[W].[s].[V]": ["in/One", "in/Two"],
        "out/Mart": ["[W].[s].[V]"],
        "out/Mail": ["out/Mart"],
    }


@pytest.mark.parametrize(
    ("encoding", "declaration"),
    [
        ("utf-8-sig", ""),
        ("utf-16", ""),
        ("utf-16", '<?xml version="1.0" encoding="utf-16"?>'),
        ("cp1252", '<?xml version="1.0" encoding="windows-1252"?>'),
    ],
)
def test_xml_from_windows_gives_the_same_definition(read_xml, encoding, declaration):
    utf_8_xml = '<Process name="Café">\n<Command>\n  echo é\n  echo b\n</Command>\n</Process>'
    windows_xml = (declaration + utf_8_xml).replace("\n", "\r\n").encode(encoding)

    assert get_definitions(read_xml(windows_xml)) == get_definitions(read_xml(utf_8_xml))
    assert get_definitions(read_xml(utf_8_xml))[0].body == "echo é\necho b"


SCRIPT_PROCESS = '<Process name="a"><Sql file=".\\s.sql"/></Process>'


def test_a_script_can_have_a_byte_order_mark_and_crlf_line_endings(read_xml):
    (definition,) = get_definitions(
        read_xml(SCRIPT_PROCESS, s_sql="SELECT\r\n'é'".encode("utf-8-sig"))
    )

    assert definition.body == "SELECT\n'é'"


def test_a_utf_16_script_is_decoded(read_xml):
    (definition,) = get_definitions(read_xml(SCRIPT_PROCESS, s_sql="SELECT 'é'".encode("utf-16")))

    assert definition.body == "SELECT 'é'"


@pytest.mark.parametrize(
    ("content", "line", "expected"),
    [
        ("", 1, "empty"),
        ("<Processes/>", 1, "empty"),
        ("<Processes>\n<Process name='a'>\n</Processes>", 3, "malformed"),
        ("<Process name='a'/>\n<Process name='b'/>", 2, "inside one <Processes>"),
        ("<Process name='é'/>".encode("cp1252"), 1, "UTF-8"),
        ("<Jobs/>", 1, "<Processes>"),
        ("<Processes>\n<Process name='a' priorty='1'/></Processes>", 2, "Did you mean 'priority'?"),
        ("<Process name='a'>\n<Input/></Process>", 2, "Did you mean 'Inputs'?"),
        ("<Process name='a'><Inputs>\n<Resource/></Inputs></Process>", 2, "needs a 'name'"),
        ("<Process name='a'><Inputs>dbo.T</Inputs></Process>", 1, "cannot hold text"),
        ("<Process name='a' priority='high'/>", 1, "whole number"),
        ("<Process name='a' estimate='nan'/>", 1, "must be a number"),
        ("<Process name='a' enabled='maybe'/>", 1, "true, false"),
        ("<Process name='a' NAME='b'/>", 1, "twice"),
        ("<Process name=' '/>", 1, "must be a name"),
        ("<Process name='a\u200b'/>", 1, "invisible"),
        ("<Process/>", 1, "needs a 'name'"),
        ("<Process name='a'><Command> </Command></Process>", 1, "is empty"),
        ("<Process name='a'><Python>load.py</Python></Process>", 1, "module:function"),
        ("<Process name='a'><Sql>a</Sql><Command>b</Command></Process>", 1, "only one of"),
        ("<Process name='a'><Sql>a <b/> c</Sql></Process>", 1, "no element 'b'"),
        ("<Process name='a'><Sql file='gone.sql'/></Process>", 1, "no file gone.sql"),
        ("<Process name='a' connection='Dbb'><Sql>a</Sql></Process>", 1, "Did you mean 'Db'?"),
        (
            "<Process name='a'>\n<Check name='c'>a</Check>\n<Check name='d'/></Process>",
            3,
            "is empty",
        ),
        (
            "<Process name='a'>\n<OutputTable name='t' connection='x'/></Process>",
            2,
            "no connection",
        ),
        (
            "<Process name='a'><OutputTable name='t'/>\n<OutputTable name='u'/></Process>",
            2,
            "only one",
        ),
        ("<Process name='a.dtsx'>\n<Package x='1'/></Process>", 2, "no attribute"),
        ("<Processes><Process name='a'/>\n<Process name='[A]'/></Processes>", 2, "p.xml:1"),
    ],
)
def test_a_diagnostic_names_its_line_and_its_cause(read_xml, content, line, expected):
    (diagnostic,) = read_xml(content).diagnostics

    assert diagnostic.location == ("p.xml", line)
    assert expected in diagnostic.message


def test_an_invalid_output_table_name_does_not_hide_the_tables_other_errors(read_xml):
    files = read_xml("<Process name='a'><Command>x</Command><OutputTable name='a.b.c'/></Process>")

    name_error, kind_error = files.diagnostics

    assert "must be table or schema.table" in name_error.message
    assert "only if it is <Sql>" in kind_error.message


def test_entities_are_never_resolved(read_xml, tmp_path):
    files = read_xml(
        f'<!DOCTYPE Process [<!ENTITY e SYSTEM "{tmp_path}/secret.txt">]>'
        '<Process name="a"><Command>&e;</Command></Process>',
        secret_txt="hunter2",
    )

    assert not files.declarations
    assert "DOCTYPE" in files.diagnostics[0].message


def test_files_over_the_size_limit_are_rejected(read_xml, tmp_path):
    with (tmp_path / "huge.sql").open("wb") as sparse_file:
        sparse_file.truncate(loader.MAX_TOTAL_BYTES + 1)
    with pytest.raises(SizeLimitError, match="200 MB"):
        read_xml('<Process name="a"><Sql file="huge.sql"/></Process>')


def test_files_over_the_process_limit_are_rejected(read_xml):
    elements = "<Process/>" * (loader.MAX_PROCESS_COUNT + 1)

    with pytest.raises(SizeLimitError, match="500,000 processes"):
        read_xml(f"<Processes>{elements}</Processes>")


def read_process_with_defaults(tmp_path, defaults, element):
    (tmp_path / "p.xml").write_text(f"<Processes {defaults}>{element}</Processes>")
    project = Project(tmp_path, connections={"dw": "x", "crm": "y"}, target_groups={"all": None})
    return read_process_files(project, [tmp_path])


SQL_PROCESS = '<Process name="a" {}><Sql>SELECT 1</Sql></Process>'


@pytest.mark.parametrize(
    ("defaults", "element", "expected_fields"),
    [
        ("", '<Process name="dw.dbo.p"/>', {"options": None}),
        (
            'failOnReturnCode="false"',
            '<Process name="dw.dbo.p"/>',
            {"options": ProcedureOptions(fail_on_return_code=False)},
        ),
        (
            'connection="dw" timeout="5" priority="1"',
            SQL_PROCESS.format('PRIORITY="2"'),
            {"connection": "dw", "timeout_seconds": 5, "priority": 2},
        ),
        (
            'connection="dw"',
            SQL_PROCESS.format('targetGroup="all"'),
            {"connection": None, "target_group": "all"},
        ),
        (
            'targetGroup="all" maxParallelism="3"',
            SQL_PROCESS.format('connection="crm"'),
            {"connection": "crm", "target_group": None, "max_parallelism": 0},
        ),
        ('transaction="true"', SQL_PROCESS.format('connection="dw"'), {"transaction": None}),
        ('targetGroup="all"', '<Process name="Other.dbo.p"/>', {"target_group": None}),
        ('connection="dw"', '<Process name="Other.dbo.p"/>', {"connection": "dw"}),
        ('connection="dw"', '<Process name="CRM.dbo.p"/>', {"connection": None}),
        (
            'transaction="true" infer="true" credentials="dw" targetGroup="all" queue="q"',
            '<Process name="a"><Command>true</Command></Process>',
            {"transaction": None, "credentials": None, "target_group": None, "queue": "q"},
        ),
    ],
)
def test_attributes_of_processes_are_defaults(tmp_path, defaults, element, expected_fields):
    (definition,) = get_definitions(read_process_with_defaults(tmp_path, defaults, element))

    assert {field: getattr(definition, field) for field in expected_fields} == expected_fields


@pytest.mark.parametrize(
    ("defaults", "expected"),
    [('name="x"', "<Processes> has no attribute 'name'"), ('timeout="x"', "must be a number")],
)
def test_an_invalid_default_is_reported(tmp_path, defaults, expected):
    (diagnostic,) = read_process_with_defaults(
        tmp_path, defaults, '<Process name="dw.dbo.p"/>'
    ).diagnostics

    assert expected in str(diagnostic)
