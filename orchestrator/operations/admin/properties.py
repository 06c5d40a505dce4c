"""Reads and sets the Sprockit properties."""

from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.properties import PROPERTY_SPECS, VERSION_PROPERTY, get_property_spec
from orchestrator.store import processes, properties
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.store import Store
lazy from orchestrator.databases.scopes import build_scopes
lazy from orchestrator.state.averages import update_averages

_AVERAGE_PROPERTY_NAMES = ("RollingAverageBatchCount", "RollingAverageBatchDays")


class Property(NamedTuple):
    name: str
    value: str
    data_type: str
    description: str


def list_properties(store: Store) -> list[Property]:
    with store.connect() as connection:
        stored_values = properties.load_raw_values(connection)
    return [
        Property(
            spec.name, stored_values.get(spec.name, spec.default), spec.data_type, spec.description
        )
        for spec in PROPERTY_SPECS
    ]


def get_property(store: Store, name: str) -> Property:
    return list_properties(store)[PROPERTY_SPECS.index(get_property_spec(name))]


@retry_on_deadlock
def set_property(project: Project, store: Store, name: str, text: str) -> Property:
    spec = get_property_spec(name)
    if spec is VERSION_PROPERTY:
        raise InvalidInputError(
            f"{spec.name} is read-only. `orchestrator upgrade` keeps it current."
        )
    value = str(spec.parse_value(text))
    if spec.data_type == "FLOAT":
        value = value.removesuffix(".0")
    with store.write_transaction() as (connection, _):
        properties.set_value(connection, spec.name, value)
    if spec.name in _AVERAGE_PROPERTY_NAMES:
        with store.connect() as connection:
            current_properties = properties.load_properties(connection)
            groups = processes.list_groups(connection)
        for group in groups:
            update_averages(store, group, build_scopes(project), current_properties, project.tzinfo)
    return get_property(store, name)
