"""Orders the tasks of a master package, and converts its precedence constraints to `runOn`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.config.process_files.xml_reader import Element
from orchestrator.graph.barriers import Barrier, BarrierGraph
from orchestrator.importer.ssis.documents import DTS, get_property, is_property_true
from orchestrator.importer.ssis.packages import Package
from orchestrator.importer.ssis.tasks import Task, TaskKind
from orchestrator.model.process import RunCondition

#: The values of DTSExecResult.
_CONDITIONS = {"0": RunCondition.SUCCESS, "1": RunCondition.FAILURE, "2": RunCondition.COMPLETION}
#: The value of DTSPrecedenceEvalOp that evaluates no expression.
_CONSTRAINT_ONLY = "2"


class UnsplittableError(Exception):
    """The package must stay one process. The message says why."""


class PlannedTask(NamedTuple):
    task: Task
    run_on: RunCondition = RunCondition.SUCCESS
    is_enabled: bool = True
    #: `run_on` also runs the task after some failures after which SSIS did not run it.
    is_approximate: bool = False


class _Constraint(NamedTuple):
    source: int
    condition: RunCondition
    element: Element


class _ContainerGraph(NamedTuple):
    tasks: Sequence[Task]
    #: By the index of each task.
    incoming_constraints: defaultdict[int, list[_Constraint]]
    order: Sequence[int]


def check_constraints(package: Package) -> None:
    """Raise InvalidConfigurationError if the constraints of `package` are malformed."""
    for task in package.enabled_tasks:
        _build_graph(package, task)


def plan_tasks(package: Package) -> list[PlannedTask]:
    """Return the tasks of `package` in a valid serial order, or raise UnsplittableError."""
    planner = _TaskPlanner(package)
    planner.add_container(PlannedTask(package.root), is_always_run=True)
    return planner.plans


def _build_graph(package: Package, container: Task) -> _ContainerGraph:
    tasks = container.list_children()
    indexes = {get_property(task.element, "refId"): index for index, task in enumerate(tasks)}
    graph = BarrierGraph(len(tasks))
    constraints: defaultdict[int, list[_Constraint]] = defaultdict(list)
    path = f"{DTS}PrecedenceConstraints/{DTS}PrecedenceConstraint"
    for element in container.element.iterfind(path):
        source, target = (indexes.get(get_property(element, end)) for end in ("From", "To"))
        condition = _CONDITIONS.get(get_property(element, "Value", "0"))
        if source is None or target is None:
            cause = "The precedence constraint refers to a task that is not in its container."
            raise package.build_error(element, cause)
        if condition is None:
            raise package.build_error(element, "The constraint's Value must be 0, 1 or 2.")
        constraints[target].append(_Constraint(source, condition, element))
        graph.add_barrier(Barrier((source,), (target,), None))

    def get_sort_key(index: int) -> tuple[bool, bool]:
        # An early failure handler follows few tasks, so few other failures start it. A cleanup
        # task is last, so that no other task waits for it.
        conditions = {constraint.condition for constraint in constraints[index]}
        return RunCondition.FAILURE not in conditions, RunCondition.COMPLETION in conditions

    order = graph.sort_topologically(get_sort_key)
    if len(order) < len(tasks):
        task = tasks[min(set(range(len(tasks))).difference(order))]
        raise package.build_error(task.element, "The precedence constraints form a cycle.")
    return _ContainerGraph(tasks, constraints, order)


class _TaskPlanner:
    def __init__(self, package: Package) -> None:
        self._package = package
        self.plans: list[PlannedTask] = []
        #: The tasks whose failure starts the failure handlers.
        self._failure_sources: set[Task] = set()

    def add_container(self, container: PlannedTask, *, is_always_run: bool) -> None:
        """Append the tasks in `container` to `plans`.

        `is_always_run` is true if SSIS starts the container whichever task fails.
        """
        tasks, incoming_constraints, order = _build_graph(self._package, container.task)
        child_plans: dict[int, PlannedTask] = {}
        plan_counts: dict[int, int] = {}
        always_run_indexes: set[int] = set()
        for index in order:
            task, constraints = tasks[index], incoming_constraints[index]
            sources = {constraint.source for constraint in constraints}
            condition = RunCondition.SUCCESS
            if container.is_enabled:
                condition = _combine_constraints(task, constraints)
            is_unconditional = condition is RunCondition.COMPLETION or not sources
            if is_always_run and is_unconditional and sources <= always_run_indexes:
                always_run_indexes.add(index)
            if condition is RunCondition.SUCCESS:
                plan = _inherit_condition(task, container, [child_plans[s] for s in sources])
            elif container.run_on is not RunCondition.SUCCESS or any(
                child_plans[source].run_on is RunCondition.FAILURE for source in sources
            ):
                raise UnsplittableError(f"{task.label} depends on the outcome of an error handler")
            elif condition is RunCondition.FAILURE:
                self._record_failure_sources(task, {tasks[source] for source in sources})
                source_count = sum(plan_counts[source] for source in sources)
                plan = PlannedTask(task, condition, is_approximate=source_count < len(self.plans))
            else:
                plan = PlannedTask(task, condition, is_approximate=index not in always_run_indexes)
            plan = plan._replace(is_enabled=container.is_enabled and not task.is_disabled)
            child_plans[index], previous_count = plan, len(self.plans)
            if task.kind is TaskKind.SEQUENCE:
                self.add_container(plan, is_always_run=index in always_run_indexes)
            else:
                self.plans.append(plan)
            plan_counts[index] = len(self.plans) - previous_count

    def _record_failure_sources(self, task: Task, sources: set[Task]) -> None:
        if self._failure_sources and sources != self._failure_sources:
            raise UnsplittableError(
                f"{task.label} handles other failures than an earlier error handler, and runOn "
                "cannot distinguish them"
            )
        self._failure_sources = sources


def _combine_constraints(task: Task, constraints: Sequence[_Constraint]) -> RunCondition:
    """Return the outcome of its predecessors after which SSIS runs `task`."""
    elements = [constraint.element for constraint in constraints]
    if any(get_property(e, "EvalOp", _CONSTRAINT_ONLY) != _CONSTRAINT_ONLY for e in elements):
        raise UnsplittableError(f"an expression decides whether {task.label} runs")
    conditions = {constraint.condition for constraint in constraints} or {RunCondition.SUCCESS}
    condition = conditions.pop()
    # `runOn` means that any predecessor failed, or else that all of them succeeded or ended.
    needs_and = condition is not RunCondition.FAILURE
    if conditions or (
        len(elements) > 1 and any(is_property_true(e, "LogicalAnd") != needs_and for e in elements)
    ):
        raise UnsplittableError(f"no value of runOn matches the constraints of {task.label}")
    return condition


def _inherit_condition(
    task: Task, container: PlannedTask, predecessors: Sequence[PlannedTask]
) -> PlannedTask:
    """Return the plan of a task that SSIS runs if all of `predecessors` succeed."""
    conditions = {predecessor.run_on for predecessor in predecessors}
    if not conditions:
        return container._replace(task=task)
    if conditions == {RunCondition.SUCCESS}:
        return PlannedTask(task)
    if conditions == {RunCondition.FAILURE}:
        return PlannedTask(task, RunCondition.FAILURE, is_approximate=True)
    raise UnsplittableError(
        f"{task.label} needs the success of a task that also runs after a failure, and no value "
        "of runOn means that"
    )
