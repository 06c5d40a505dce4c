"""Parameter names and values, and the precedence of the levels that set them."""

import re
from collections.abc import Callable, Iterator, Mapping

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.file_patterns import get_placeholder_names
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition
from orchestrator.model.records import Record

PARAMETER_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
BUILT_IN_PARAMETERS = ("batch_id", "batch_start", "batch_date")
WATERMARK = "SprockitProcessWatermark"
FOLLOW_ON_KEY = "sprockitfollowon"
EXECUTION_ID = "SprockitExecutionId"

_BOOLEAN_BY_TEXT = {"true": True, "1": True, "false": False, "0": False}


class QuotedText(str):
    """A parameter value that the settings give as a string, so that it is never a number."""


def parse_boolean(text: str) -> bool:
    """Parse `text` as a boolean, case-insensitively. Raise ValueError if it is invalid."""
    try:
        return _BOOLEAN_BY_TEXT[text.strip().lower()]
    except KeyError:
        raise ValueError("must be true, false, 1 or 0") from None


def get_parameter_key(name: str) -> str:
    """Return the comparison key of the parameter name `name`.

    Names are case-insensitive. A name that starts with `sprockit_` also matches without
    its underscores.
    """
    key = name.lower()
    return key.replace("_", "") if key.startswith("sprockit_") else key


def is_batch_start(value: str, parameters: Mapping[str, str]) -> bool:
    """Return whether `value` equals the built-in parameter `batch_start`."""
    return value == parameters.get("batch_start")


def check_parameter_name(name: str) -> str:
    """Return `name`, or raise ValueError if it is invalid or built in.

    A name must be valid in SQL, in Python and as an environment variable.
    """
    if not PARAMETER_NAME_PATTERN.fullmatch(name):
        raise ValueError("must be letters, digits and underscores, and not start with a digit")
    if get_parameter_key(name) in (*BUILT_IN_PARAMETERS, get_parameter_key(EXECUTION_ID)):
        raise ValueError("must not be that of a built-in parameter")
    return name


def get_indirect_parameter_keys(definition: Definition) -> set[str]:
    """Return the keys of the parameters that `definition` uses outside its body.

    These are the parameters that it copies, or that it names in `when`, a <WaitFor>, a <Check> or
    the file pattern of a <Load>.
    """
    queries = [check.query for check in definition.checks]
    queries += (wait.query or "" for wait in definition.waits)
    names = re.findall(rf":({PARAMETER_NAME_PATTERN.pattern})", " ".join(queries))
    for pattern in (definition.file_pattern, *(wait.file for wait in definition.waits)):
        names += get_placeholder_names(pattern or "")
    sources = (parameter.source for parameter in definition.parameters)
    return {get_parameter_key(name) for name in (*names, *sources, definition.when) if name}


class BatchParameters(Record, frozen=True):
    """A batch's snapshot of the parameter values, by level and parameter key."""

    #: The `[parameters]` table, with `${NAME}` unexpanded so that no secret is stored.
    project: dict[str, str]
    #: The `--param` values, or a schedule's.
    overrides: dict[str, str]
    #: The `--param PROCESS:NAME` values, by normalized process name.
    overrides_by_process: dict[str, dict[str, str]]
    built_in: dict[str, str]
    #: Whether the overrides are a schedule's, and so may contain `${NAME}` too.
    has_unexpanded_overrides: bool = False

    @property
    def request_key(self) -> object:
        """A value that is equal for two batches with the same overrides and batch date."""
        return self.overrides, self.overrides_by_process, self.built_in["batch_date"]

    @property
    def qualified_overrides(self) -> dict[str, str]:
        """The value of each override, by NAME or PROCESS:NAME."""
        return self.overrides | {
            f"{process}:{name}": value
            for process, values in self.overrides_by_process.items()
            for name, value in values.items()
        }


def iter_declared_values(
    definition: Definition, batch: BatchParameters
) -> Iterator[tuple[str, str]]:
    """Yield each parameter's name and unexpanded value, from every level, for one process."""
    yield from batch.project.items()
    yield from (
        (parameter.name, parameter.value) for parameter in definition.parameters if parameter.value
    )
    yield from batch.overrides.items()
    if batch.overrides_by_process:
        yield from batch.overrides_by_process.get(normalize_name(definition.name), {}).items()


class Parameters(Mapping[str, str]):
    """The parameter values of one process, by case-insensitive name.

    `${NAME}` references in a value are expanded on access.
    """

    def __init__(
        self,
        definition: Definition,
        batch: BatchParameters,
        expand: Callable[[str], str],
        watermark: str | None = None,
        execution_id: int | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        """Initialize the parameter values of the process `definition` in `batch`.

        `settings` is this machine's `[parameters]` table, which determines the values' types.
        """
        self._settings = settings or {}
        self._project = batch.project
        self._expand = expand
        self._declared = {
            get_parameter_key(parameter.name): parameter for parameter in definition.parameters
        }
        overrides = batch.overrides
        if batch.overrides_by_process:
            overrides = overrides | batch.overrides_by_process.get(
                normalize_name(definition.name), {}
            )
        self._overrides = {
            **({} if watermark is None else {get_parameter_key(WATERMARK): watermark}),
            **(
                {} if execution_id is None else {get_parameter_key(EXECUTION_ID): str(execution_id)}
            ),
            **batch.built_in,
            **overrides,
        }
        self._unexpanded = overrides if batch.has_unexpanded_overrides else {}

    def __getitem__(self, name: str) -> str:
        return self._resolve([get_parameter_key(name)])

    def is_quoted(self, name: str) -> bool:
        """Return whether `[parameters]` gives `name`, or its source parameter, as a string."""
        self._resolve(path := [get_parameter_key(name)])
        quoted_names = (
            key for key, value in self._settings.items() if isinstance(value, QuotedText)
        )
        return path[-1] in map(get_parameter_key, quoted_names)

    def _resolve(self, path: list[str]) -> str:
        """Return the value of the last parameter key in `path`.

        If the parameter copies another parameter, each source key is appended to `path`.
        """
        while (name := path[-1]) not in self._overrides:
            parameter = self._declared.get(name)
            if parameter is None:
                if name in self._project or len(path) == 1:
                    return self._expand(self._project[name])
                raise InvalidInputError(
                    f"Parameter '{path[-2]}' copies '{name}', which has no value."
                    + (format_suggestion(name, self.keys() - set(path)) or " Give it one.")
                )
            if parameter.source is None:
                return parameter.value or ""
            if get_parameter_key(parameter.source) in path:
                raise InvalidInputError(f"Parameter '{name}' copies itself. Give it a value.")
            path.append(get_parameter_key(parameter.source))
        return (
            self._expand(self._overrides[name])
            if name in self._unexpanded
            else self._overrides[name]
        )

    def __contains__(self, name: object) -> bool:
        key = get_parameter_key(str(name))
        return key in self._overrides or key in self._declared or key in self._project

    def __iter__(self) -> Iterator[str]:
        return iter({**self._project, **self._declared, **self._overrides})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def has_parameter_reference(definition: Definition, name: str) -> bool:
    """Return whether `name` occurs in the body, the <Load> or the <Parameters> of `definition`."""
    declared = (
        text or ""
        for parameter in definition.parameters
        for text in (parameter.name, parameter.source)
    )
    text = " ".join((definition.body, *get_placeholder_names(definition.file_pattern), *declared))
    return name.replace("_", "").lower() in text.replace("_", "").lower()
