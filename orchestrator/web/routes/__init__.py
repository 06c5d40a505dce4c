"""The HTTP routes. Each parses a request, calls an operation and renders the result."""
