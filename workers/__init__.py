"""Runs executions: the handler, its runners, and the Celery and local back ends."""
