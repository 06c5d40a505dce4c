"""The operations that the command line, the dashboard and the HTTP API share."""
