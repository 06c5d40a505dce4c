"""The SQL parsing that all dialects share."""
