"""Coordinates running batches, and dispatches their executions to handlers."""
