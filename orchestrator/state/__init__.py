"""Batch state loaded from the store, shared by the leader and the reports."""
