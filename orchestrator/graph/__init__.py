"""Resources, the dependency graph, its validation and process selection. It does no I/O."""
