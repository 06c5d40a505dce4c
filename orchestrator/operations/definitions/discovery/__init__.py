"""The steps with which `discover` turns existing SQL into a process file."""
