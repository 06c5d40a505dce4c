"""Adapters that set up each engine to run a graph."""
