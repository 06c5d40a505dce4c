"""Runs batches under random faults, and checks that no work is lost or repeated."""
