"""The XML Schema of process files."""

import pytest
from lxml import etree

from orchestrator.config import kinds
from orchestrator.config.process_files import xsd
from tests.support.manual import PAGES, list_code_blocks
from tests.support.paths import REPOSITORY_ROOT
from tests.support.pipeline_plugin.pipeline_kind import PIPELINE_KIND


@pytest.fixture(scope="module")
def xml_schema():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xsd, "list_kind_specs", lambda: [*kinds.list_kind_specs(), PIPELINE_KIND])
        return etree.XMLSchema(etree.fromstring(xsd.generate_xsd().encode()))


def test_every_example_and_template_is_valid(xml_schema):
    texts = [block.text for page in PAGES for block in list_code_blocks(page, "xml")]
    documents = [
        *(text if text.startswith("<Process") else f"<Process>{text}</Process>" for text in texts),
        *(path.read_text() for path in (REPOSITORY_ROOT / "orchestrator/templates").rglob("*.xml")),
        '<Process name="a"><Pipeline name="p" nodeCount="3" blocks="true"/></Process>',
        '<Process name="a"><Retry>\n</Retry></Process>',
    ]

    assert len(documents) > 20
    for document in documents:
        xml_schema.assertValid(etree.fromstring(document))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<Process name="a" conection="b"/>', "'conection' is not allowed"),
        ('<Process name="a" runOn="always"/>', "'success', 'failure', 'completion'"),
        ('<Process name="a" logLevel="256"/>', "maximum"),
        ('<Process name="a" enabled="no"/>', "xs:boolean"),
        ('<Process name="a"><Input/></Process>', "not expected"),
        ('<Process name="a"><Retry>text</Retry></Process>', "Retry"),
        ('<Process name="a"><Inputs><Resource name="r" shared="1"/></Inputs></Process>', "shared"),
        ('<Process name="a"><Pipeline/></Process>', "'name' is required"),
        ('<Process name="a"><Pipeline name="p" nodeCount="x"/></Process>', "xs:integer"),
    ],
)
def test_an_invalid_file_is_rejected(xml_schema, content, message):
    with pytest.raises(etree.DocumentInvalid, match=message):
        xml_schema.assertValid(etree.fromstring(f"<Processes>{content}</Processes>"))


def test_every_built_in_element_and_attribute_has_a_description():
    root = etree.fromstring(xsd.generate_xsd().encode())

    assert root.xpath("//*[@name][not(xs:annotation)]/@name", namespaces=root.nsmap) == []
