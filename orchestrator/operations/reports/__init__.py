"""Read-only operations that report on batches, processes and the installation."""
