"""Celery and Redis settings."""
