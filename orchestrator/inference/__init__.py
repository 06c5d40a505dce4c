"""Infers which tables SQL reads and writes, and reports the statements that it cannot resolve.

Analysis has two stages. A parser reduces the SQL text to a summary, which depends only on the text
and is cached. A resolver then expands the summary through a catalog, which is fast.
"""

from orchestrator.inference.access_collector import TableAccess, UnresolvedStatement
from orchestrator.inference.catalog import Catalog, ChainedCatalog, DefinedObject
from orchestrator.inference.file_catalog import FileCatalog
from orchestrator.inference.live_catalog import LiveCatalog
from orchestrator.inference.names import DefaultDatabase
from orchestrator.inference.summary_cache import SummaryCache
from orchestrator.inference.table_access import analyze_object, analyze_script

__all__ = [
    "Catalog",
    "ChainedCatalog",
    "DefaultDatabase",
    "DefinedObject",
    "FileCatalog",
    "LiveCatalog",
    "SummaryCache",
    "TableAccess",
    "UnresolvedStatement",
    "analyze_object",
    "analyze_script",
]
