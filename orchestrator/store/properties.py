"""Reads and writes the Property table."""

from sqlalchemy import Connection, insert, select, update

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.properties import PROPERTY_SPECS, VERSION_PROPERTY, Properties
from orchestrator.store.tables import property_

_VALUES = select(property_.c.PropertyName, property_.c.PropertyValue)


def load_raw_values(connection: Connection) -> dict[str, str]:
    """Return the text of every stored property, by name."""
    return {name: value for name, value in connection.execute(_VALUES)}  # noqa: C416


def load_properties(connection: Connection) -> Properties:
    """Return the parsed properties, or raise InvalidInputError if a stored value is invalid."""
    return Properties.from_stored_values(load_raw_values(connection))


def load_properties_or_defaults(connection: Connection) -> Properties:
    """Return the properties, or all the defaults if a value is invalid, so that reports work."""
    try:
        return load_properties(connection)
    except InvalidInputError:
        return Properties.from_stored_values({})


def set_value(connection: Connection, name: str, value: str) -> None:
    connection.execute(
        update(property_).where(property_.c.PropertyName == name).values(PropertyValue=value)
    )


def seed_properties(connection: Connection) -> None:
    """Insert the missing properties, and set `VERSION_PROPERTY` to the current version.

    The other existing values are unchanged.
    """
    stored_values = load_raw_values(connection)
    missing_rows = [
        {
            "PropertyName": spec.name,
            "PropertyValue": spec.default,
            "DataType": spec.data_type,
            "Description": spec.description,
            "LeastValue": None if spec.data_type == "NVARCHAR" else spec.minimum,
            "GreatestValue": None if spec.data_type == "NVARCHAR" else spec.maximum,
        }
        for spec in PROPERTY_SPECS
        if spec.name not in stored_values
    ]
    if missing_rows:
        connection.execute(insert(property_), missing_rows)
    set_value(connection, VERSION_PROPERTY.name, VERSION_PROPERTY.default)
