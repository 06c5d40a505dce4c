"""Reads and validates settings and process files, and converts them to the model."""
