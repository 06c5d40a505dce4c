"""The dependency graph that a group's resources and <After> elements define."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from orchestrator.graph.barriers import Barrier, BarrierGraph
from orchestrator.graph.cycle_breaking import add_optional_barriers
from orchestrator.graph.implicit import add_implicit_uses
from orchestrator.graph.resources import GraphDiagnostic, Resource, find_resources
from orchestrator.graph.sequences import SequenceIndex
from orchestrator.graph.view_definitions import add_view_barriers, list_declared_view_readers
from orchestrator.graph.writer_order import serialize_writers
from orchestrator.model.names import DatabaseScopes, normalize_name
from orchestrator.model.process import Definition, RunCondition


class Graph(BarrierGraph):
    """The dependencies among `definitions`, which are in order of declaration.

    A process is identified by its index in `definitions`. Graphs are cached and shared, so do not
    modify one after it is built.
    """

    def __init__(self, definitions: Sequence[Definition], scopes: DatabaseScopes) -> None:
        super().__init__(len(definitions))
        self.definitions = definitions
        self.scopes = scopes
        #: A diagnostic for each short name that matches several resources.
        self.ambiguities: list[GraphDiagnostic] = []
        self.resources = find_resources(definitions, scopes, self.ambiguities)
        #: Each process whose <After> has a name that is not in `definitions`, with that name.
        self.unresolved_after_names: list[tuple[int, str]] = []
        self.sequences = sequences = SequenceIndex(definitions)
        self._after_successors: dict[int, set[int]] = {}
        self._add_declared_barriers()
        view_barriers = self._build_view_barriers()
        # These are built first, so that they omit the implicit readers that are added next.
        index_barriers = [
            barrier for resource in self.resources for barrier in _build_index_barriers(resource)
        ]
        #: The inferred dependencies that were dropped to break a cycle, each with one successor.
        self.dropped_barriers: list[Barrier] = []
        implicit_tiers = add_implicit_uses(self.resources, definitions, scopes)
        for barrier in sequences.build_barriers(self.resources, scopes):
            self.add_barrier(barrier)
        self._add_view_barriers(view_barriers)
        for barriers in map(sequences.omit_internal_dependencies, implicit_tiers):
            self.dropped_barriers += add_optional_barriers(self, barriers)
        serialize_writers(self, self.resources, definitions)
        # Readers wait for an index only for speed, so these barriers are optional. They
        # would create a cycle if one script indexes both a table and another table that
        # is derived from it.
        add_optional_barriers(self, sequences.omit_internal_dependencies(index_barriers))
        #: The processes that have a `runOn` other than "success".
        self.conditional_processes = {
            process for process, d in enumerate(definitions) if d.run_on is not RunCondition.SUCCESS
        }
        self._add_final_barrier()

        #: For each process, the keys of the shared outputs that it must lock while it runs.
        self.shared_outputs: dict[int, list[str]] = {}
        for resource in self.resources:
            if len(resource.shared_writers) > 1:
                for process in resource.shared_writers:
                    self.shared_outputs.setdefault(process, []).append(resource.key)

        #: Predecessors first. It omits the processes on or downstream of a cycle.
        self.topological_order = self.sort_topologically()

    def get_inputs(self, process: int) -> list[Resource]:
        """Return the resources that `process` reads, in the order of `resources`."""
        return self._inputs_by_process.get(process, [])

    def get_outputs(self, process: int) -> list[Resource]:
        """Return the resources that `process` writes, in the order of `resources`."""
        return self._outputs_by_process.get(process, [])

    def is_order_transitive(self, process: int) -> bool:
        """Return whether the successors of `process` wait for its ancestors even if it is Done.

        A sequence omits the dependencies that others imply, and `runOn` ignores a failure.
        """
        return process in self.sequences.keys or process in self.conditional_processes

    def compute_branch_weights(self, seconds: Sequence[float]) -> list[float]:
        """Return each process's weight: its `seconds` plus its successors' maximum weight."""
        weights = list(seconds)
        barrier_weights = [0.0] * len(self.barriers)
        for process in reversed(self.topological_order):
            weights[process] += max(
                (barrier_weights[index] for index in self.outgoing_barriers[process]), default=0.0
            )
            for index in self.incoming_barriers[process]:
                barrier_weights[index] = max(barrier_weights[index], weights[process])
        return weights

    @cached_property
    def _inputs_by_process(self) -> dict[int, list[Resource]]:
        return self._group_resources(lambda resource: resource.readers)

    @cached_property
    def _outputs_by_process(self) -> dict[int, list[Resource]]:
        return self._group_resources(lambda resource: resource.writers)

    def _group_resources(
        self, get_processes: Callable[[Resource], Iterable[int]]
    ) -> dict[int, list[Resource]]:
        resources_by_process: dict[int, list[Resource]] = {}
        for resource in self.resources:
            for process in get_processes(resource):
                resources_by_process.setdefault(process, []).append(resource)
        return resources_by_process

    def _add_declared_barriers(self) -> None:
        after_successors = self._after_successors
        for process, predecessors in self._resolve_declared_predecessors():
            self.add_barrier(Barrier(predecessors, (process,), None))
            for predecessor in predecessors:
                after_successors.setdefault(predecessor, set()).add(process)
        for barrier in self.sequences.omit_internal_dependencies(
            barrier
            for resource in self.resources
            for barrier in _build_resource_barriers(resource, after_successors)
        ):
            self.add_barrier(barrier)

    def _build_view_barriers(self) -> list[Barrier]:
        """Return the barriers from the writers of a table's rows to the creators of its views."""
        return self.sequences.omit_internal_dependencies(
            barrier
            for resource in self.resources
            if resource.view_creators
            for barrier in _build_stage_barriers(
                resource,
                tuple(p for p in resource.writers if p not in resource.defining_writers),
                sorted(resource.view_creators),
                self._after_successors,
            )
        )

    def _add_view_barriers(self, barriers: Sequence[Barrier]) -> None:
        """Add `barriers`. A view's declared readers take over any that its creator cannot have."""
        if not (incomplete_barriers := add_view_barriers(self, barriers)):
            return
        readers_by_creator = list_declared_view_readers(self.resources, self.definitions)
        for writers, creators, table, _ in incomplete_barriers:
            assert table, "a view barrier is that of a table"
            readers = {reader for creator in creators for reader in readers_by_creator[creator]}
            successors = sorted(readers.difference(table.writers, table.view_creators))
            for reader in successors:
                table.readers.setdefault(reader, table.name)
            for barrier in self.sequences.omit_internal_dependencies(
                _build_stage_barriers(table, writers, successors, self._after_successors)
            ):
                self.add_barrier(barrier)

    def _add_final_barrier(self) -> None:
        """Make each conditional process that has no predecessor follow all the other processes."""
        if roots := sorted(p for p in self.conditional_processes if not self.incoming_barriers[p]):
            excluded = {*roots, *self.get_descendants(roots)}
            if predecessors := tuple(p for p in range(len(self)) if p not in excluded):
                self.add_barrier(Barrier(predecessors, tuple(roots), None, is_positional=True))

    def _resolve_declared_predecessors(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield each process with the processes in its <After>, and record unknown names."""
        if not any(definition.after for definition in self.definitions):
            return
        indexes = {normalize_name(d.name): process for process, d in enumerate(self.definitions)}
        for process, definition in enumerate(self.definitions):
            predecessors = set()
            for name in definition.after:
                if (predecessor := indexes.get(normalize_name(name))) is None:
                    self.unresolved_after_names.append((process, name))
                else:
                    predecessors.add(predecessor)
            if predecessors:
                yield process, tuple(sorted(predecessors))


def _build_resource_barriers(
    resource: Resource, after_successors: Mapping[int, set[int]]
) -> Iterator[Barrier]:
    """Yield barriers that run write-only processes first, then read-write, then read-only."""
    readers, writers, creators = resource.readers, resource.writers, resource.view_creators
    stages = [(tuple(writers), [p for p in readers if p not in writers and p not in creators])]
    if updaters := [process for process in writers if process in readers]:
        stages.append((tuple(process for process in writers if process not in readers), updaters))
    if creators:
        stages.append((tuple(sorted(resource.defining_writers)), sorted(creators)))
    for predecessors, successors in stages:
        yield from _build_stage_barriers(resource, predecessors, successors, after_successors)


def _build_stage_barriers(
    resource: Resource,
    predecessors: tuple[int, ...],
    successors: Sequence[int],
    after_successors: Mapping[int, set[int]],
) -> Iterator[Barrier]:
    """Yield barriers that run the readers `successors` after the writers `predecessors`."""
    common_successors = []
    for process in successors:
        # A reader does not wait for a writer that is declared to run after it.
        excluded = after_successors.get(process)
        if resource.view_readers and (view_readers := resource.view_readers.get(process)):
            excluded = view_readers.union(excluded or ())
        if excluded is None or resource.writers.keys().isdisjoint(excluded):
            common_successors.append(process)
        elif remaining := tuple(other for other in predecessors if other not in excluded):
            yield Barrier(remaining, (process,), resource)
    if predecessors and common_successors:
        yield Barrier(predecessors, tuple(common_successors), resource)


def _build_index_barriers(resource: Resource) -> Iterator[Barrier]:
    """Yield barriers that run the indexers of `resource` before its readers.

    Indexers run in order of declaration, since one may drop an index that the next one creates.
    """
    if indexers := sorted(resource.indexers):
        readers = sorted(resource.readers.keys() - resource.indexers - resource.writers.keys())
        for index, indexer in enumerate(indexers):
            if successors := (*indexers[index + 1 : index + 2], *readers):
                yield Barrier((indexer,), successors, resource)
