"""Converts a serial load, such as a master procedure or an Agent job, to a list of processes."""
