"""Periodic tasks of the coordinator service, one in each module."""
