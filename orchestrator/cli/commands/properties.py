"""The `property` commands, which read and set the Sprockit properties."""

from typing import Annotated

import typer

from orchestrator.cli.options import ALLOW_DASHED_VALUES, JsonOption, open_project
from orchestrator.cli.output import print_json, print_table, write_line
lazy from orchestrator.operations.admin.properties import (
    get_property,
    list_properties,
    set_property,
)
lazy from orchestrator.operations.responses.admin import serialize_property

app = typer.Typer(
    no_args_is_help=True,
    help="Read and set the 13 Sprockit properties: the runtime settings that the store holds.",
)

NameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="The property, such as MaxConcurrentHandlers.")
]


@app.command("list")
def show_properties(as_json: JsonOption = False) -> None:
    """List every property, with its value and its meaning."""
    with open_project() as (_, store):
        properties = list_properties(store)
    if as_json:
        print_json(list(map(serialize_property, properties)))
    else:
        rows = ((entry.name, entry.value, entry.description) for entry in properties)
        print_table(("Property", "Value", "Meaning"), rows)


@app.command("get")
def show_property(name: NameArgument, as_json: JsonOption = False) -> None:
    """Print one property's value."""
    with open_project() as (_, store):
        entry = get_property(store, name)
    if as_json:
        print_json(serialize_property(entry))
    else:
        write_line(entry.value)


@app.command("set", context_settings=ALLOW_DASHED_VALUES)
def change_property(
    name: NameArgument,
    value: Annotated[str, typer.Argument(metavar="VALUE", help="The new value.")],
    as_json: JsonOption = False,
) -> None:
    """Set a property. Running batches apply the new value."""
    with open_project(changes_state=True) as (project, store):
        entry = set_property(project, store, name, value)
    if as_json:
        print_json(serialize_property(entry))
    else:
        write_line(f"{entry.name} = {entry.value}")
