"""Measures inference on SQL code bases that are outside this repository."""
