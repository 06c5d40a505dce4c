"""The command line: `python -m benchmarks.chaos`."""

import argparse
import logging
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.installation import ChaosTopology
from benchmarks.chaos.report import format_report
from benchmarks.chaos.run import run_chaos


def main() -> int:
    options = _parse_options()
    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    logging.basicConfig(
        filename=directory / "chaos.log", level=logging.INFO, format="%(asctime)s %(message)s"
    )
    # Raise KeyboardInterrupt on these signals, so that cleanup stops every started process.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    print(f"Seed {options.seed}. Logs are in {directory}, and stay if the run fails.", flush=True)
    try:
        topology = ChaosTopology(options.separate_target, options.local)
        result = run_chaos(directory, options.seed, options.faults, topology)
    except KeyboardInterrupt:
        return 130
    print(format_report(result))
    if result.violations:
        return 1
    shutil.rmtree(directory)
    return 0


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.chaos",
        description="Run inserts, incremental copies and file loads under random faults, "
        "and check that each row is written once.",
        epilog="Exit codes: 0 every check held; 1 a violation; 2 bad input.",
    )
    for flag, default, help_text in (
        ("--seed", 1, "determines the faults and their order, but not the timing of the work"),
        ("--faults", 200, "number of faults to inject"),
    ):
        help_text += " (default: %(default)s)"
        parser.add_argument(flag, type=int, default=default, metavar="N", help=help_text)
    parser.add_argument(
        "--separate-target",
        action="store_true",
        help="insert on a second server, which stays up when the store crashes",
    )
    parser.add_argument(
        "--local", action="store_true", help="use the local pool, with no broker and no workers"
    )
    options = parser.parse_args()
    if options.faults < 0:
        parser.error("--faults cannot be negative")
    return options


if __name__ == "__main__":
    sys.exit(main())
