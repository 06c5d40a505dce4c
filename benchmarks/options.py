"""The command-line options of `benchmarks.replay`, and those that other benchmarks share."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.engines.base import BenchmarkEngine, NodeWorkload
from benchmarks.shapes import SHAPES
from benchmarks.workspace import REPOSITORY_ROOT


def parse_options(engines: Sequence[type[BenchmarkEngine]]) -> argparse.Namespace:
    engine_names = [engine.name for engine in engines]
    slow_engines = [engine.name for engine in engines if engine.is_slow]
    default_engines = [
        engine.name
        for engine in engines
        if engine.node_workload is NodeWorkload.CALL_FUNCTION and not engine.is_slow
    ]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.replay",
        description="Replay graphs on this project and on its peers, side by side.",
        epilog="Exit codes: 0 success; 1 an engine failed; 2 bad input or a missing program.",
    )
    shapes = ", ".join(f"{name}[:{shape.default_size}]" for name, shape in SHAPES.items())
    parser.add_argument(
        "graphs",
        nargs="*",
        default=list(SHAPES),
        metavar="GRAPH",
        help=f"{shapes}, or a JSON file of the form "
        '{"nodes": [{"name", "needs", "seconds", "inputs", "outputs"}]} (default: all built in)',
    )
    parser.add_argument(
        "--engines",
        type=build_choice_parser(engine_names),
        default=default_engines,
        metavar="A,B",
        help=f"any of {','.join(engine_names)} (default: {','.join(default_engines)}); "
        "in local-sql and dbt each node creates a view, so they are compared only with each other",
    )
    parser.add_argument(
        "--handlers",
        type=parse_counts,
        default=[4],
        metavar="N,M",
        help="maximum concurrent nodes; each graph is replayed at each count (default: 4)",
    )
    scaling = parser.add_mutually_exclusive_group()
    scaling.add_argument(
        "--scale",
        type=build_positive_number_parser(float),
        default=1,
        metavar="N",
        help="multiplier for each node's duration (default: %(default)s)",
    )
    scaling.add_argument(
        "--seconds",
        type=build_positive_number_parser(float),
        metavar="N",
        help="scale each graph to this lower bound, at each count of handlers",
    )
    for flag, default, help_text in (
        ("--repeats", 3, "runs of each engine, of which the median counts"),
        ("--slow-repeats", 1, f"the same for {','.join(slow_engines)}"),
    ):
        help_text += " (default: %(default)s)"
        parser.add_argument(
            flag,
            type=build_positive_number_parser(int),
            default=default,
            metavar="N",
            help=help_text,
        )
    add_common_options(parser)
    return parser.parse_args()


def add_common_options(parser: argparse.ArgumentParser) -> None:
    """Add --timeout, --peers and --json."""
    parser.add_argument(
        "--timeout",
        type=build_positive_number_parser(float),
        default=900,
        metavar="N",
        help="seconds after which a command has failed (default: %(default)s)",
    )
    parser.add_argument(
        "--peers",
        type=Path,
        default=REPOSITORY_ROOT / "build/peers",
        metavar="DIR",
        help="holds each peer's virtual environment, installed if missing (default: build/peers)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")


def build_choice_parser(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse_choices(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {','.join(choices)}")
        return names

    return parse_choices


def parse_counts(text: str) -> list[int]:
    try:
        return list(dict.fromkeys(map(build_positive_number_parser(int), text.split(","))))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 4,16") from None


def build_positive_number_parser[Number: (int, float)](
    number_type: Callable[[str], Number],
) -> Callable[[str], Number]:
    def parse_positive_number(text: str) -> Number:
        if not 0 < (number := number_type(text)) < math.inf:
            raise ValueError(text)
        return number

    # argparse reports an "invalid positive value" by this name.
    parse_positive_number.__name__ = "positive"
    return parse_positive_number
