"""The commands, with their arguments and options."""

from enum import Enum
from importlib import import_module
from importlib.metadata import entry_points
from typing import Literal, get_args, get_origin

from typer.main import get_command

from tests.integration.public_surface.snapshot import assert_matches_snapshot


def describe_type(annotation):
    if get_origin(annotation) is Literal:
        return " | ".join(get_args(annotation))
    if get_origin(annotation) is list:
        return describe_type(get_args(annotation)[0])
    if issubclass(annotation, Enum):
        return " | ".join(member.value for member in annotation)
    return annotation.__name__


def describe_parameter(parameter):
    default = parameter.default
    parts = [describe_type(parameter.type_descriptor.annotation)]
    for attribute in ("min", "max", "formats"):
        if (value := getattr(parameter.type_descriptor.parameter_info, attribute)) is not None:
            parts.append(f"{attribute}={value}")
    if parameter.multiple or parameter.nargs == -1:
        parts.append("repeated")
    if parameter.required:
        parts.append("required")
    elif default is not None:
        parts.append(f"default={default.value if isinstance(default, Enum) else default}")
    return ", ".join(parts)


def walk_commands(name, command):
    """Yield (name, parameter descriptions) for `command` and each of its subcommands.

    The names of arguments are omitted, because they are only help text.
    """
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    options = [p for p in command.params if p.param_type_name == "option"]
    yield (
        name,
        {
            "arguments": list(map(describe_parameter, arguments)),
            "options": {
                " ".join(o.opts + o.secondary_opts): describe_parameter(o) for o in options
            },
        },
    )
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from walk_commands(f"{name} {subcommand_name}", subcommand)


def test_commands_arguments_and_options_are_unchanged():
    (script,) = entry_points(group="console_scripts", name="orchestrator")
    root_command = get_command(import_module(script.module).app)

    assert_matches_snapshot("commands", dict(walk_commands("orchestrator", root_command)))
