"""The Celery worker and Flower."""
