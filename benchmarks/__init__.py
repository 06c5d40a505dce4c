"""Benchmarks of the orchestrator. Start with `python -m benchmarks.replay --help`."""
