"""Converts an SSIS step, whose command is the arguments of dtexec, to a package process."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from orchestrator.config.credential_patterns import MASK
from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.config.secrets import is_sensitive_override
from orchestrator.importer.agent.job import JobStep
from orchestrator.importer.agent.tokens import list_tokens
from orchestrator.importer.context import ImportContext
from orchestrator.importer.entries import (
    add_comments,
    build_failing_entry,
    build_package_entry,
    update_definition,
)
from orchestrator.importer.loads import CHECK_PREFIX
from orchestrator.importer.server_lookup import describe_connection, find_catalog_connection
from orchestrator.model.kinds import SSIS_LOGGING_LEVELS, PackageOptions, PropertyOverride
from orchestrator.model.parameters import check_parameter_name, get_parameter_key
from orchestrator.model.process import Parameter

DTEXEC_PATTERN = re.compile(r'\s*(?:"[^"]*\\|[^\s"]*\\|")?dtexec(?:\.exe)?"?\s', re.IGNORECASE)
#: Agent writes a value as "\"value\"", so that it keeps its quotes through the Windows parser.
#: A value has at most 4,000 characters, and the bound keeps the search linear.
_PART = r'"\\".{0,8000}?\\""|"[^"]*+"|[^\s;"]++'
_ARGUMENT_PATTERN = re.compile(rf"({_PART})(?:;({_PART})?)?|\S++", re.DOTALL)
_PACKAGE_PATH_PATTERN = re.compile(r"\\SSISDB\\([^\\]+)\\([^\\]+)\\([^\\]+\.dtsx)", re.IGNORECASE)
_PARAMETER_PATTERN = re.compile(r"(?:\$(\w+)::)?(.*?)(?:\(\w+\))?", re.DOTALL)
_VALUE_OPTIONS = frozenset({"isserver", "server", "envreference", "callerinfo", "reporting"})
_PAIR_OPTIONS = frozenset({"par", "parameter", "set"})
_LOCATION_OPTIONS = frozenset({"file", "f", "sql", "dts"})
#: The server options that do not affect the result.
_IGNORED_SERVER_OPTIONS = frozenset(
    {"SYNCHRONIZED", "CALLER_INFO", "DUMP_ON_ERROR", "DUMP_ON_EVENT", "DUMP_EVENT_CODE"}
)
_LEVEL_NAMES = {str(number): name for name, number in SSIS_LOGGING_LEVELS.items()}


class _UnsupportedArgumentError(Exception):
    """The message says why the step cannot be converted."""


@dataclass
class _PackageArguments:
    #: The values of `_VALUE_OPTIONS`.
    values: dict[str, str] = field(default_factory=dict)
    #: By parameter key.
    parameters: dict[str, Parameter] = field(default_factory=dict)
    #: By path in lower case.
    overrides: dict[str, PropertyOverride] = field(default_factory=dict)
    server_options: dict[str, str] = field(default_factory=dict)
    use_32_bit: bool = False
    comments: list[str] = field(default_factory=list)


def convert_package_step(
    step: JobStep, name: str, environments: Mapping[int, str], context: ImportContext
) -> ProcessEntry:
    try:
        arguments = _parse_arguments(step.command)
        path = _PACKAGE_PATH_PATTERN.fullmatch(arguments.values.get("isserver", ""))
        if path is None:
            raise _UnsupportedArgumentError("it does not name a package in the SSISDB catalog")
    except _UnsupportedArgumentError as error:
        return build_failing_entry(name, str(error), " ".join(_mask_arguments(step.command)))
    project, server = context.project, arguments.values.get("server", "")
    comments = [f"From {step.label}. It is a barrier until you declare its <Inputs> and <Outputs>."]
    connection = find_catalog_connection(project, context.connection, server)
    if connection is None:
        connection = context.connection
        comments.append(
            f"{CHECK_PREFIX}The step ran its package on the server {server}, which is in no "
            "connection's URL. Change `connection` if this one is for another server."
        )
    elif (
        len({describe_connection(project, c).server for c in (connection, context.connection)}) > 1
    ):
        environments = {}
    environment = None
    if reference := arguments.values.get("envreference"):
        environment = environments.get(int(reference)) if reference.isdecimal() else None
        if environment is None:
            environment = f"reference {reference}"
            comments.append(
                f"{CHECK_PREFIX}This process fails until `environment` has the name of reference "
                f"{reference} in SSISDB.catalog.environment_references."
            )
    options = PackageOptions(
        environment,
        arguments.server_options.get("CUSTOMIZED_LOGGING_LEVEL")
        or _LEVEL_NAMES.get(arguments.server_options.get("LOGGING_LEVEL", "")),
        arguments.use_32_bit,
        tuple(arguments.overrides.values()),
    )
    entry = build_package_entry(path[1], path[2], path[3], connection, options)
    entry = update_definition(entry, parameters=tuple(arguments.parameters.values()))
    return add_comments(entry, *comments, *arguments.comments)


def _parse_arguments(command: str) -> _PackageArguments:
    if tokens := list_tokens(command):
        raise _UnsupportedArgumentError(f"its command has Agent tokens: {', '.join(tokens)}")
    arguments = _PackageArguments()
    matches = _ARGUMENT_PATTERN.finditer(command)
    for match in matches:
        option = match[0].lower()[1:] if re.fullmatch(r"[/-]\w+", match[0]) else ""
        if option == "x86":
            arguments.use_32_bit = True
        elif option in _LOCATION_OPTIONS:
            raise _UnsupportedArgumentError("its package is not in the SSISDB catalog. Deploy it")
        elif option not in _VALUE_OPTIONS | _PAIR_OPTIONS:
            raise _UnsupportedArgumentError("a catalog package does not take all its arguments")
        elif (operand := next(matches, None)) is None or operand[1] is None:
            raise _UnsupportedArgumentError(f"its option /{option.upper()} has no valid value")
        elif option in _VALUE_OPTIONS:
            arguments.values[option] = _unquote(operand[1])
        elif option == "set":
            _add_override(arguments, _unquote(operand[1]), _unquote(operand[2] or ""))
        else:
            _add_parameter(arguments, _unquote(operand[1]), _unquote(operand[2] or ""))
    return arguments


def _add_override(arguments: _PackageArguments, path: str, value: str) -> None:
    if is_sensitive_override(path, value):
        raise _UnsupportedArgumentError(
            "it sets a property to a password. Use a sensitive parameter of the package"
        )
    arguments.overrides[path.lower()] = PropertyOverride(path, value)


def _add_parameter(arguments: _PackageArguments, full_name: str, value: str) -> None:
    match = _PARAMETER_PATTERN.fullmatch(full_name)
    assert match, "the pattern matches any text"
    scope, name = match.groups("")
    if scope.lower() == "serveroption":
        if name.upper() not in _IGNORED_SERVER_OPTIONS:
            arguments.server_options[name.upper()] = value
        return
    if name.startswith("CM."):
        manager, _, property_name = name.removeprefix("CM.").rpartition(".")
        _add_override(
            arguments, rf"\Package.Connections[{manager}].Properties[{property_name}]", value
        )
        arguments.comments.append(
            f"{CHECK_PREFIX}A <Property> replaces the parameter {name}. If the catalog rejects its "
            "path, set the parameter in a catalog environment."
        )
        return
    try:
        key = get_parameter_key(check_parameter_name(name))
    except ValueError as error:
        raise _UnsupportedArgumentError(f"the name of its parameter {name} {error}") from None
    parameter = Parameter(name, value)
    if is_sensitive_override(name, value):
        parameter = Parameter(name, source=f"{name}_secret")
        arguments.comments.append(
            f"{CHECK_PREFIX}The value of {name} is a secret, and was not imported. Add "
            f'{parameter.source} = "${{{name.upper()}}}" to [parameters], and set that variable.'
        )
    if arguments.parameters.setdefault(key, parameter) != parameter:
        raise _UnsupportedArgumentError(f"it gives two parameters named {name} different values")


def _unquote(text: str) -> str:
    if len(text) >= len(r'"\"\""') and text.startswith('"\\"') and text.endswith('\\""'):
        return text[3:-3].replace('\\"\\"', '"')
    return text[1:-1] if text.startswith('"') else text


def _mask_arguments(command: str) -> Iterator[str]:
    """Yield the arguments of `command`, with a mask for each one that could be a password."""
    option = ""
    for match in _ARGUMENT_PATTERN.finditer(command):
        if option in _VALUE_OPTIONS | _LOCATION_OPTIONS:
            yield match[0]
        elif option in {*_PAIR_OPTIONS, "connection"} and match[2]:
            is_secret = is_sensitive_override(_unquote(match[1]), _unquote(match[2]))
            yield f"{match[1]};{MASK}" if is_secret else match[0]
        elif option not in ("p", "password", "de", "decrypt") and re.fullmatch(r"/\w+", match[0]):
            option = match[0][1:].lower()
            yield match[0]
            continue
        else:
            yield MASK
        option = ""
