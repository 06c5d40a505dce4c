"""The documented Python functions, and the interface of a plugin's runner."""

import inspect
import json
import os

import orchestrator
from tests.integration.public_surface.snapshot import assert_matches_snapshot

PLUGIN_SOURCE = """
import inspect
import json
from pathlib import Path

from orchestrator.model.execution import ProcessFailed
from workers.runners.base import Runner


class InterfaceProbeRunner(Runner):
    def run(self, attempt):
        attempt.say("an output line")
        attempt.log_property("row_count", "3")
        attempt.log_event("an event", 3, True)
        attempt.raise_if_stopped()
        members = {
            "definition.name": attempt.definition.name,
            "execution_id": attempt.execution_id,
            "parameters": {"region": attempt.parameters["region"]},
            "stop_status": attempt.stop_status,
        }
        for name in ("say", "log_property", "log_event", "raise_if_stopped"):
            members[name] = list(inspect.signature(getattr(attempt, name)).parameters)
        Path(__file__).with_name("members.json").write_text(json.dumps(members))
        raise ProcessFailed("a failure message")
"""


def install_plugin(project):
    """Write a distribution that adds the kind `Example`, and return a PYTHONPATH with it."""
    project.write_file("plugin/example_plugin.py", PLUGIN_SOURCE)
    metadata_directory = "plugin/example_plugin-1.dist-info"
    project.write_file(f"{metadata_directory}/METADATA", "Name: example-plugin\nVersion: 1\n")
    project.write_file(
        f"{metadata_directory}/entry_points.txt",
        "[orchestrator.runners]\nExample = example_plugin:InterfaceProbeRunner\n",
    )
    directories = [str(project.root / "plugin"), os.environ.get("PYTHONPATH")]
    return os.pathsep.join(filter(None, directories))


def test_python_interface_is_unchanged(local):
    python_path = install_plugin(local)
    local.write_file("orchestrator.toml", '[parameters]\nregion = "eu"\n')
    local.write_file("processes/example.xml", '<Process Path="copy" Type="Example"/>')

    local.run("submit-batch", "processes", exit_code=1, PYTHONPATH=python_path)

    (execution,) = local.run_json("logs", "copy")
    assert execution["error"].startswith("a failure message")
    (event,) = local.run_json("events")
    assert_matches_snapshot(
        "python_interface",
        {
            "orchestrator": {
                name: str(inspect.signature(getattr(orchestrator, name)))
                for name in orchestrator.__all__
            },
            "attempt": json.loads((local.root / "plugin/members.json").read_text()),
            "execution": {k: execution[k] for k in ("status", "output", "properties")},
            "event": {key: event[key] for key in ("message", "rows", "is_warning")},
        },
    )
