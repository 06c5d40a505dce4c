"""The runner of a plugin kind. A file in the project simulates a run on a remote service."""

import time
from pathlib import Path

from workers.runners.base import Runner


class PipelineRunner(Runner):
    def run(self, attempt):
        options = attempt.definition.plugin_options
        attempt.say(f"Starting with {options.get('apiToken')}")
        attempt.log_property("Nodes", f"{options['name']} x {options.get('nodeCount', 1) * 2}")
        if options.get("blocks"):
            Path(f"remote-{options['name']}-{attempt.execution_id}").touch()
            while not attempt.stop_status:
                time.sleep(0.05)
            attempt.raise_if_stopped()

    @classmethod
    def terminate_orphan(cls, project, orphan):
        name = orphan.definition.plugin_options["name"]
        Path(f"remote-{name}-{orphan.execution_id}").unlink(missing_ok=True)
