"""Builds the XML of SSIS packages, and imports them."""

import re
from xml.sax.saxutils import escape, quoteattr

from orchestrator.config.process_files.loader import read_process_text
from orchestrator.operations.definitions.import_load import import_load
from tests.support.project_files import UNREACHABLE_SQL_SERVER, write_project

FAILURE, COMPLETION = "1", "2"
TABLES_SQL = "".join(f"CREATE TABLE dbo.{name} (id int PRIMARY KEY)\nGO\n" for name in "abcd")


def format_attributes(attributes, prefix="DTS:"):
    return "".join(f" {prefix}{name}={quoteattr(value)}" for name, value in attributes.items())


def build_executable(name, content, **attributes):
    attributes = format_attributes({"refId": name, "ObjectName": name, **attributes})
    return f"<DTS:Executable{attributes}>\n{content}</DTS:Executable>\n"


def build_task(name, settings, extra="", **attributes):
    content = f"{extra}<DTS:ObjectData>{settings}</DTS:ObjectData>"
    return build_executable(name, content, **attributes)


def build_sql_task(name, sql=None, bindings="", **options):
    sql = sql or f"DELETE FROM dbo.{name}"
    attributes = format_attributes({"Connection": "{Dw}", "SqlStatementSource": sql}, "SQLTask:")
    return build_task(
        name, f"<SQLTask:SqlTaskData{attributes}>{bindings}</SQLTask:SqlTaskData>", **options
    )


def build_package_task(name, extra_settings="", **options):
    settings = (
        f"<UseProjectReference>True</UseProjectReference><PackageName>{name}.dtsx</PackageName>"
    )
    return build_task(
        name, f"<ExecutePackageTask>{settings}{extra_settings}</ExecutePackageTask>", **options
    )


def build_component(class_name, manager="Dw", **properties):
    elements = "".join(
        f'<property name="{k}">{escape(v)}</property>' for k, v in properties.items()
    )
    return (
        f'<component name="{class_name}" componentClassID="Microsoft.{class_name}">'
        f"<properties>{elements}</properties><connections>"
        f'<connection connectionManagerRefId="Package.ConnectionManagers[{manager}]"/>'
        "</connections></component>"
    )


def build_data_flow(*components, **options):
    settings = f"<pipeline><components>{''.join(components)}</components></pipeline>"
    return build_task("flow", settings, **options)


def build_copy_flow(source, destination, **options):
    return build_data_flow(
        build_component("OLEDBSource", AccessMode="2", SqlCommand=f"SELECT * FROM {source}"),
        build_component("DerivedColumn"),
        build_component("OLEDBDestination", AccessMode="3", OpenRowset=f"[dbo].[{destination}]"),
        **options,
    )


def build_constraint(source, target, **attributes):
    attributes = {"From": source, "To": target, "LogicalAnd": "True", **attributes}
    return f"<DTS:PrecedenceConstraint{format_attributes(attributes)}/>\n"


def build_container(name, *parts, extra="", **attributes):
    """Return a container with `parts`, each of which is a task or a constraint."""
    constraints = "".join(part for part in parts if part.startswith("<DTS:Precedence"))
    tasks = "".join(part for part in parts if part.startswith("<DTS:Executable"))
    content = (
        f"{extra}<DTS:Executables>\n{tasks}</DTS:Executables>"
        f"<DTS:PrecedenceConstraints>\n{constraints}</DTS:PrecedenceConstraints>"
    )
    return build_executable(name, content, **{"ExecutableType": "STOCK:SEQUENCE", **attributes})


def build_manager(name="Dw", connection_string=None, type_name="OLEDB", extra="", **settings):
    settings["ConnectionString"] = connection_string or "Data Source=dev;Initial Catalog=Dw;"
    attributes = {"ObjectName": name, "DTSID": f"{{{name}}}", "CreationName": type_name}
    return (
        f"<DTS:ConnectionManager{format_attributes(attributes)}>{extra}<DTS:ObjectData>"
        f"<DTS:ConnectionManager{format_attributes(settings)}/>"
        "</DTS:ObjectData></DTS:ConnectionManager>"
    )


def build_expression(property_name):
    return f'<DTS:PropertyExpression DTS:Name="{property_name}">@[User::v]</DTS:PropertyExpression>'


def declare_namespaces(xml):
    namespaces = (
        ' xmlns:DTS="www.microsoft.com/SqlServer/Dts"'
        ' xmlns:SQLTask="www.microsoft.com/sqlserver/dts/tasks/sqltask"'
    )
    return re.sub(" ", f"{namespaces} ", xml, count=1)


def build_package(*parts, managers=None, extra="", **attributes):
    managers = build_manager() if managers is None else managers
    extra += f"<DTS:ConnectionManagers>{managers}</DTS:ConnectionManagers>"
    attributes["ExecutableType"] = "Microsoft.Package"
    return declare_namespaces(build_container("Package", *parts, extra=extra, **attributes))


def import_package(root, xml, files=None, schema_sql=TABLES_SQL, **options):
    """Return the result of importing the package `xml`, and the definitions in its process file."""
    files = {f"Sales/{name}": text for name, text in {"Main.dtsx": xml, **(files or {})}.items()}
    files["schema/dw.sql"] = schema_sql
    project = write_project(root, files, UNREACHABLE_SQL_SERVER, definitions="schema")
    result = import_load(project, str(root / "Sales/Main.dtsx"), None, "default", **options)
    process_files = read_process_text(project, "load.xml", result.xml)
    assert not process_files.diagnostics, result.xml
    return result, [declaration.definition for declaration in process_files.declarations.values()]
