"""The command line. Each command parses arguments, calls one operation and prints the result."""
