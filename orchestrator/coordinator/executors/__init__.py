"""Executors that send executions to the local pool or to Celery workers."""
