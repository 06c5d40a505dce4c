"""The exceptions of the replay benchmarks."""


class InvalidGraphError(Exception):
    """The graph cannot be replayed on any engine."""


class EngineError(Exception):
    """An engine failed to start or finish, or did not run the graph as specified."""
