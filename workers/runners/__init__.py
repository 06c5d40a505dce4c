"""One module for each kind of process, found through the `orchestrator.runners` entry points."""
