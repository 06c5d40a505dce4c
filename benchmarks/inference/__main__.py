"""The command line: `python -m benchmarks.inference postgres|tsql|speed|fuzz|refusals ...`."""

import argparse
from pathlib import Path

from benchmarks.inference import refusals, speed, splitter_fuzz
from benchmarks.inference.score import print_report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.inference")
    commands = parser.add_subparsers(dest="command", required=True)
    postgres = commands.add_parser("postgres", help="compare with PostgreSQL's locks")
    postgres.add_argument("directory", type=Path)
    postgres.add_argument("--setup", nargs="*", default=[], help="patterns; run and not scored")
    postgres.add_argument("--scripts", nargs="*", default=[], help="patterns; run in this order")
    postgres.add_argument("--search-path", default="public", help="as in a,b")
    tsql = commands.add_parser("tsql", help="compare with SQLFluff's parse trees")
    tsql.add_argument("directory", type=Path, help="a database project: SCHEMA/KIND/NAME.sql")
    timing = commands.add_parser("speed", help="time the inference of the scripts")
    timing.add_argument("dialect", choices=["tsql", "postgres", "sqlite"])
    timing.add_argument("directory", type=Path)
    timing.add_argument("patterns", nargs="+")
    fuzz = commands.add_parser("fuzz", help="fuzz the statement splitters")
    fuzz.add_argument("--seconds", type=float, default=60, help="the total for both dialects")
    fuzz.add_argument("--seed", type=int, default=0, help="the seed of the first script")
    refusal = commands.add_parser("refusals", help="count the files that need a declaration")
    refusal.add_argument("dialect", choices=["tsql", "postgres", "sqlite"])
    refusal.add_argument("directory", type=Path)
    refusal.add_argument("--database", help="the name of the connection's database")
    options = parser.parse_args()

    # Imported here, because each has dependencies that the others do not need.
    if options.command == "postgres":
        from benchmarks.inference import locks

        path = tuple(options.search_path.split(","))
        print_report(locks.build_cases(options.directory, options.setup, options.scripts, path))
    elif options.command == "tsql":
        from benchmarks.inference import second_parser

        print_report(second_parser.build_cases(options.directory))
    elif options.command == "fuzz":
        raise SystemExit(1 if splitter_fuzz.run_fuzzer(options.seconds, options.seed) else 0)
    elif options.command == "refusals":
        refusals.print_refusals(options.dialect, options.directory.resolve(), options.database)
    else:
        speed.measure_speed(options.dialect, options.directory, options.patterns)


if __name__ == "__main__":
    main()
