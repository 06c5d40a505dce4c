"""Reads and validates `orchestrator.toml` and its overlay."""
