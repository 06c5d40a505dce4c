"""Times the inference of a code base's scripts, with a cold cache and with a warm cache."""

import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.inference.corpus import read_texts
from orchestrator.inference import FileCatalog, SummaryCache, analyze_script


def measure_speed(dialect: str, directory: Path, patterns: Sequence[str]) -> None:
    texts = read_texts(directory, patterns)
    print(f"{len(texts)} scripts: {sum(map(len, texts.values())) / 1e6:.1f} MB")
    cache: dict[str, str] = {}
    for state in ("empty", "full"):
        initial_cpu_seconds, summary_cache = time.process_time(), SummaryCache(cache)
        catalog = FileCatalog(texts, dialect, summary_cache)
        for text in texts.values():
            analyze_script(text, catalog)
        seconds = time.process_time() - initial_cpu_seconds
        print(f"Cache {state}: {seconds:.2f} s of CPU time, {summary_cache.parsed_count} parsed")
    print(f"The cache holds {sum(map(len, cache.values())) / 1e6:.1f} MB")
