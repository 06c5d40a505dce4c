"""Plain typed data that every other package shares."""
