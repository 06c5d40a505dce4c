"""Imports an SSIS package from its .dtsx file."""

from orchestrator.importer.ssis.conversion import read_package

__all__ = ["read_package"]
