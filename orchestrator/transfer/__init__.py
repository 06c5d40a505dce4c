"""Streams rows from a source to a table. Nothing here depends on executions or the store."""
