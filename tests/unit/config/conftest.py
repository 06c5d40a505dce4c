import pytest

from orchestrator.config import kinds
from tests.support.plugins import PIPELINE_PLUGIN_DIRECTORY


@pytest.fixture
def install_plugin(monkeypatch):
    """Yield a function that installs the plugin found in its `directory` argument.

    `directory` defaults to the directory of the Pipeline plugin.
    """

    def install_plugin(directory=PIPELINE_PLUGIN_DIRECTORY):
        monkeypatch.syspath_prepend(directory)
        kinds._load_plugin_specs.cache_clear()

    yield install_plugin
    kinds._load_plugin_specs.cache_clear()
