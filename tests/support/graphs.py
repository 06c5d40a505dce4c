"""Builds graphs for the tests of the scheduler."""

from hypothesis import strategies as st

from orchestrator.graph.dag import Graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Definition, Output


def build_definition(name, reads=(), writes=(), shares=(), kind="Command", **fields):
    outputs = (*map(Output, writes), *(Output(shared, shared=True) for shared in shares))
    return Definition(name, kind, name, inputs=tuple(reads), outputs=outputs, **fields)


def get_predecessor_names(definitions, scopes=None):
    graph = Graph(definitions, DatabaseScopes(scopes or {}))
    return {
        definition.name: [definitions[other].name for other in graph.get_predecessors(index)]
        for index, definition in enumerate(definitions)
    }


@st.composite
def draw_valid_definitions(draw):
    """Draw the definitions of an acyclic graph with exclusive or shared outputs, in any order."""
    count = draw(st.integers(1, 12))
    definitions = []
    for index in range(count):
        earlier = st.sets(st.integers(0, index - 1), max_size=3) if index else st.just(set())
        # The first half may write the shared resources, and the second half read them.
        pooled = sorted(draw(st.sets(st.sampled_from(["s0", "s1", "s2"]), max_size=2)))
        writes_pool = index < count / 2
        definitions.append(
            build_definition(
                f"p{index}",
                reads=[*(f"t{i}" for i in draw(earlier)), *([] if writes_pool else pooled)],
                writes=[f"t{index}"],
                shares=pooled if writes_pool else [],
                after=tuple(f"p{i}" for i in draw(earlier))[:1],
                priority=draw(st.sampled_from([1, 100, 100])),
            )
        )
    return draw(st.permutations(definitions))


@st.composite
def draw_arbitrary_definitions(draw):
    """Draw definitions that share a few resource names, so that cycles and conflicts are common."""
    count = draw(st.integers(1, 6))
    resources = st.sets(st.sampled_from("abcd"), max_size=2)
    definitions = []
    for index in range(count):
        writes = draw(resources)
        shares = {name for name in sorted(writes) if draw(st.booleans())}
        after = draw(st.sets(st.integers(0, count - 1), max_size=2)) - {index}
        definitions.append(
            build_definition(
                f"p{index}",
                sorted(draw(resources)),
                sorted(writes - shares),
                sorted(shares),
                after=tuple(f"p{other}" for other in after),
            )
        )
    return definitions


def compute_reference_predecessors(definitions):
    """Return the predecessors that the documented rules give for every pair of processes."""

    def is_waiting_for(process, other):
        if other.name in process.after:
            return True
        if process is other or process.name in other.after:
            return False
        process_outputs = {output.name for output in process.outputs}
        return any(
            output.name in process.inputs
            and not (output.name in process_outputs and output.name in other.inputs)
            for output in other.outputs
        )

    return [
        {index for index, other in enumerate(definitions) if is_waiting_for(process, other)}
        for process in definitions
    ]


def compute_transitive_closure(predecessors):
    ancestors = [set(direct) for direct in predecessors]
    for _ in predecessors:
        for process_ancestors in ancestors:
            process_ancestors.update(*(ancestors[other] for other in list(process_ancestors)))
    return ancestors
