"""The interpreter in which users' Python functions run, one after another.

It is started as a script and imports nothing from this project, so that a user's own package can
be named `workers`.
"""

import importlib
import inspect
import json
import os
import posix
import sys
from annotationlib import Format, ForwardRef
from collections.abc import Callable
from contextlib import suppress
from functools import cache, reduce
from typing import Any
lazy import asyncio
lazy import traceback

lazy from pydantic import TypeAdapter, ValidationError

_EXECUTION_ID_KEY = "sprockitexecutionid"
_EXECUTION_VARIABLE = b"SPROCKIT_EXECUTION_ID"
_MAX_MESSAGE_LENGTH = 100_000


class InvalidFunctionError(Exception):
    """The function cannot be called as it is defined. A traceback would not help."""


def main() -> None:
    descriptor = int(sys.argv.pop())
    os.set_inheritable(descriptor, False)
    directory, environment, pid = os.getcwd(), dict(os.environb), os.getpid()  # noqa: PTH109
    sys.path.insert(0, directory)
    streams = sys.stdout, sys.stderr
    with open(descriptor, "rb") as requests, open(descriptor, "wb", closefd=False) as responses:
        for line in requests:
            request = json.loads(line)
            execution_id = request["values"][_EXECUTION_ID_KEY].encode()
            os.environb[_EXECUTION_VARIABLE] = environment[_EXECUTION_VARIABLE] = execution_id
            _restore_process_state(directory, environment)
            failure = _call_function(**request)
            if os.getpid() != pid:
                # The function forked and both processes returned. Only the parent may respond.
                os._exit(0)
            sys.stdout, sys.stderr = streams
            # A fork server would pass this function's environment to the next function's processes.
            is_reusable = "multiprocessing.forkserver" not in sys.modules
            responses.write(json.dumps((failure, is_reusable)).encode() + b"\n")
            responses.flush()


def _restore_process_state(directory: str, environment: dict[bytes, bytes]) -> None:
    """Reset the working directory to `directory`, and the variables to `environment`.

    This follows each function call. Otherwise the next function's behavior would depend on
    which handler runs it.
    """
    os.chdir(directory)
    # The dictionary behind os.environ, which compares a hundred times faster than os.environ does.
    if posix.environ != environment:
        os.environb.clear()
        os.environb.update(environment)


def _call_function(
    function_path: str, values: dict[str, str], errors: dict[str, str]
) -> dict[str, Any] | None:
    """Call `function_path`, given as `module:function`, with arguments from `values`.

    Return None if the call succeeded, and otherwise the fields of a Failure. `errors` has a
    message for each parameter whose value could not be expanded.
    """
    function = None
    try:
        function, parameters = _load_function(function_path)
        positional, keywords = _bind_arguments(function, parameters, values, errors)
        _run_to_completion(function(*positional, **keywords))
    except InvalidFunctionError as error:
        return {"message": str(error), "never_called": True}
    except SystemExit as error:
        if function is None:
            return {
                "message": "The module exited while it was imported, so the function never ran."
            }
        if isinstance(error.code, int) and error.code:
            return {"message": f"The function exited with code {error.code}."}
        if error.code:
            return {"message": f"The function exited: {error.code}"[:_MAX_MESSAGE_LENGTH]}
    except BaseException as error:
        return _report_exception(error)
    return None


@cache
def _load_function(function_path: str) -> tuple[Callable[..., object], list[inspect.Parameter]]:
    module_name, _, attribute_path = function_path.partition(":")
    # An earlier process in the batch may have written the module.
    importlib.invalidate_caches()
    module = importlib.import_module(module_name)
    try:
        function = reduce(getattr, attribute_path.split("."), module)
    except AttributeError:
        location = getattr(module, "__file__", None) or "built in"
        raise InvalidFunctionError(
            f"Module '{module_name}' ({location}) has no '{attribute_path}'."
        ) from None
    if not callable(function):
        raise InvalidFunctionError(f"'{function_path}' is not a function.")
    # An annotation may name a type that is imported only for a type checker.
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    return function, list(signature.parameters.values())


def _bind_arguments(
    function: Callable[..., object],
    parameters: list[inspect.Parameter],
    values: dict[str, str],
    errors: dict[str, str],
) -> tuple[list[object], dict[str, object]]:
    positional, keywords = [], {}
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        key = _get_parameter_key(parameter)
        if key in errors:
            raise InvalidFunctionError(errors[key])
        if key in values:
            value = _convert_value(function, parameter, values[key])
        elif (value := parameter.default) is parameter.empty:
            raise InvalidFunctionError(
                f"The function needs the parameter '{parameter.name}', which has no value."
            )
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(value)
        else:
            keywords[parameter.name] = value
    return positional, keywords


def _get_parameter_key(parameter: inspect.Parameter) -> str:
    """Return the lowercase name of `parameter`, as a lookup key.

    Underscores are removed from a name that starts with `sprockit_`. The key must equal
    the result of `orchestrator.model.parameters.get_parameter_key`.
    """
    key = parameter.name.lower()
    return key.replace("_", "") if key.startswith("sprockit_") else key


def _resolve_annotation(function: Callable[..., object], parameter: inspect.Parameter) -> Any:
    annotation = parameter.annotation
    try:
        if isinstance(annotation, str):
            return eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
        return annotation.evaluate() if isinstance(annotation, ForwardRef) else annotation
    except NameError as error:
        raise InvalidFunctionError(
            f"Parameter '{parameter.name}' cannot be converted, because {error}. "
            "Import its type at run time, as `lazy from` does."
        ) from None


def _convert_value(
    function: Callable[..., object], parameter: inspect.Parameter, text: str
) -> object:
    value_type = _resolve_annotation(function, parameter)
    if value_type is parameter.empty:
        if _get_parameter_key(parameter) == _EXECUTION_ID_KEY:
            value_type = int
        else:
            # Otherwise, for a default such as `full=False`, the text "false" would count as true.
            is_number = isinstance(parameter.default, int | float)
            value_type = type(parameter.default) if is_number else str
    if value_type is str:
        return text
    if value_type in (int, float):
        # These two types are common, and need not wait for Pydantic to load.
        with suppress(ValueError):
            return value_type(text)
    try:
        return TypeAdapter(value_type).validate_python(text)
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise InvalidFunctionError(
            f"Parameter '{parameter.name}' cannot take {text!r}. {reason}."
        ) from None


def _run_to_completion(result: object) -> None:
    """Run `result` to completion if it is a coroutine or a generator.

    Calling a coroutine function or a generator function does not run the function's body.
    """
    if inspect.iscoroutine(result):
        asyncio.run(result)
    elif inspect.isgenerator(result):
        for _ in result:
            pass
    elif inspect.isasyncgen(result):
        raise InvalidFunctionError("The function is an asynchronous generator. Remove its `yield`.")


def _report_exception(error: BaseException) -> dict[str, Any]:
    """Print the traceback of `error` to stderr, and return the fields of a Failure.

    The frames of this module and of importlib are omitted.
    """
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [
        frame
        for frame in trace.stack
        if frame.filename not in (__file__, importlib.__file__)
        and not frame.filename.startswith("<frozen importlib")
    ]
    os.write(2, "".join(trace.format()).encode(errors="backslashreplace"))
    message = f"{type(error).__name__}: {error}".removesuffix(": ")[:_MAX_MESSAGE_LENGTH]
    if not trace.stack:
        return {"message": message}
    return {"message": message, "routine": trace.stack[-1].name, "line": trace.stack[-1].lineno}


if __name__ == "__main__":
    main()
