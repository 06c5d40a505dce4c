"""The Sprockit tables: their schema, named state changes and queries."""
