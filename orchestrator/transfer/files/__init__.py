"""Reads CSV, Parquet and JSON Lines files as one source of rows."""
