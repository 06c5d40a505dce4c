"""Read-only queries of the store."""
