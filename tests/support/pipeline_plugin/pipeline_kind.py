"""Defines the XML element of the test plugin's kind, Pipeline.

Adding this module's directory to `sys.path` installs the plugin.
"""

from orchestrator.config.kinds import KindSpec
from orchestrator.model.parameters import parse_boolean


def validate_pipeline(definition):
    if definition.plugin_options.get("nodeCount", 1) < 1:
        yield "<Pipeline> needs a nodeCount of at least 1."


PIPELINE_KIND = KindSpec(
    "Pipeline",
    element="Pipeline",
    attributes={"name": str, "nodeCount": int, "blocks": parse_boolean, "apiToken": str},
    required=("name",),
    validate=validate_pipeline,
)
