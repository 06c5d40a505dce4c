"""The cache of parsed SQL."""

import subprocess
import sys

from orchestrator.inference import FileCatalog, SummaryCache, analyze_script

SCRIPT = "CREATE VIEW v AS TABLE a; DELETE FROM v; CALL p()"


def analyze_with_cache(summary_cache):
    return analyze_script(SCRIPT, FileCatalog({}, "postgres", summary_cache))


def test_a_cached_summary_is_used_without_importing_sqlglot():
    entries = {}
    expected = analyze_with_cache(SummaryCache(entries))
    program = (
        "import sys; from orchestrator.inference import *\n"
        f"catalog = FileCatalog({{}}, 'postgres', SummaryCache({entries!r}))\n"
        f"print(analyze_script({SCRIPT!r}, catalog))\n"
        "assert 'sqlglot' not in sys.modules"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{expected}\n"


def test_a_corrupt_entry_is_parsed_again():
    entries = {}
    expected = analyze_with_cache(SummaryCache(entries))
    summary_cache = SummaryCache(dict.fromkeys(entries, "[[corrupt"))

    assert analyze_with_cache(summary_cache) == expected
    assert (summary_cache.parsed_count, summary_cache.used_keys) == (1, set(entries))
