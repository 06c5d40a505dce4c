"""Reads and writes process files, the XML form of definitions."""
