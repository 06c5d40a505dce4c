"""Scheduling decisions, computed from events with no I/O and no clock."""
