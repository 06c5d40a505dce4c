"""Locates the test plugin, which adds the kind Pipeline."""

from pathlib import Path

#: With this directory on the module search path, the plugin is installed.
PIPELINE_PLUGIN_DIRECTORY = Path(__file__).with_name("pipeline_plugin")
