"""Runs ETL processes in the order that their inputs and outputs imply."""

from orchestrator.log_client import log_event, log_property
lazy from orchestrator.engines import get_engine

__all__ = ["get_engine", "log_event", "log_property"]
__version__ = "0.1.0"
