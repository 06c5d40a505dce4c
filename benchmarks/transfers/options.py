"""The command-line options of `benchmarks.transfers`."""

import argparse
import os

from sqlalchemy import make_url

from benchmarks.options import (
    add_common_options,
    build_choice_parser,
    build_positive_number_parser,
    parse_counts,
)
from benchmarks.transfers.cases import CASES
from benchmarks.transfers.columns import COLUMN_COUNTS

_URL_VARIABLE = "ORCHESTRATOR_TEST_MSSQL_URL"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.transfers",
        description="Time copies, file loads and merges beside dlt, psql and pandas. "
        f"The SQL Server cases need {_URL_VARIABLE}, with a login that may create databases.",
        epilog="Exit codes: 0 success; 1 an engine failed or wrote wrong rows; "
        "2 bad input or a missing program.",
    )
    url = os.environ.get(_URL_VARIABLE)
    available_cases = [name for name, case in CASES.items() if url or not case.needs_sql_server]
    engines = list(dict.fromkeys(engine.name for case in CASES.values() for engine in case.engines))
    for flag, choices, default in (
        ("--cases", list(CASES), available_cases),
        ("--tables", list(COLUMN_COUNTS), list(COLUMN_COUNTS)),
        ("--engines", engines, engines),
    ):
        parser.add_argument(
            flag,
            type=build_choice_parser(choices),
            default=default,
            metavar="A,B",
            help=f"any of {','.join(choices)} (default: all)",
        )
    for flag, default, help_text in (
        ("--rows", "10000,1000000", "row counts of the source table"),
        ("--mssql-rows", "10000", "the same for the SQL Server cases"),
    ):
        help_text += " (default: %(default)s)"
        parser.add_argument(flag, type=parse_counts, default=default, metavar="N,M", help=help_text)
    parser.add_argument(
        "--repeats",
        type=build_positive_number_parser(int),
        default=3,
        metavar="N",
        help="runs of each engine, of which the median counts (default: %(default)s)",
    )
    add_common_options(parser)
    options = parser.parse_args()
    if unavailable_cases := [name for name in options.cases if name not in available_cases]:
        parser.error(f"--cases {unavailable_cases[0]} needs {_URL_VARIABLE}")
    options.sql_server_url = make_url(url) if url else None
    return options
