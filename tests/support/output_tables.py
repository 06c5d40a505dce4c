"""A process that stores its result in an output table."""

from tests.support.process_xml import build_process, build_sql


def build_output_table_process(script, extra="", *, table="results", **attributes):
    """Return the XML of a process that runs `script` on `source` and stores the rows on `sink`."""
    options = "".join(f' {name}="{value}"' for name, value in attributes.items())
    output = f'<OutputTable connection="sink" name="{table}"{options}/>'
    return build_process("collect", build_sql(script), extra=output + extra, connection="source")
