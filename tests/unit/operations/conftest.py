"""A factory of projects whose batches run in the test's own process."""

import pytest

from tests.support.simulated_batches import SimulatedProject


@pytest.fixture
def create_simulation(tmp_path):
    simulations = []

    def create(*processes, settings=""):
        simulations.append(simulation := SimulatedProject(tmp_path, settings))
        simulation.configure(*processes)
        return simulation

    yield create
    for simulation in simulations:
        simulation.store.disconnect()
