"""Helpers for inference tests. The notation `a >t ^u` means: reads a, writes t, indexes u."""

import re

from orchestrator.inference import FileCatalog, SummaryCache, analyze_script


def build_file_catalog(dialect, *texts):
    return FileCatalog(
        {str(index): text for index, text in enumerate(texts)}, dialect, SummaryCache()
    )


def analyze_with_definitions(text, dialect, *definitions):
    return analyze_script(text, build_file_catalog(dialect, *definitions))


def format_access(access):
    """Return the items of `access` in the short notation, without the default schema."""
    names_by_prefix = {"": access.reads, ">": access.writes, "^": access.indexes}
    return {
        prefix + re.sub(r"^(dbo|public|main)\.", "", name)
        for prefix, names in names_by_prefix.items()
        for name in names
    }
