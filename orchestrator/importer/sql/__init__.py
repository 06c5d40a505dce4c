"""Splits a script or a master procedure into steps that need no common session."""
