"""Converts the success and failure actions of a job's steps to an order and `runOn` values.

The main path is the steps that run if none fails. A failure step is a step off that path which a
failure on it leads to.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from orchestrator.importer.agent.job import AgentJob, JobStep, StepAction
from orchestrator.importer.loads import CHECK_PREFIX, build_source_error
from orchestrator.model.process import RunCondition


@dataclass(slots=True)
class PlannedStep:
    step: JobStep
    run_on: RunCondition = RunCondition.SUCCESS
    is_enabled: bool = True
    is_barrier: bool = False
    #: A step whose success leads back to this one, which therefore starts a loop.
    loop_end: JobStep | None = None
    comments: list[str] = field(default_factory=list)

    def add_check(self, text: str) -> None:
        self.comments.append(CHECK_PREFIX + text)


#: A step id, or the action with which the job ends. The two are told apart by their type.
type _Target = int | StepAction


def plan_steps(job: AgentJob) -> list[PlannedStep]:
    """Return every step of `job` once, in the order for its sequence."""
    return _FlowPlanner(job).plan_steps()


class _FlowPlanner:
    def __init__(self, job: AgentJob) -> None:
        self._start_id = job.start_step_id
        self._plans = {step.step_id: PlannedStep(step) for step in job.steps}
        if self._start_id not in self._plans:
            cause = f"The job starts at step {self._start_id}, which does not exist."
            raise build_source_error(job.location, cause if job.steps else "The job has no steps.")
        self._success_targets: dict[int, _Target] = {}
        self._failure_targets: dict[int, _Target] = {}
        for step, following in zip_longest(job.steps, job.steps[1:]):
            self._success_targets[step.step_id] = self._resolve_target(
                step, step.on_success_action, step.on_success_step_id, following, is_success=True
            )
            self._failure_targets[step.step_id] = self._resolve_target(
                step, step.on_fail_action, step.on_fail_step_id, following, is_success=False
            )
        #: The index on the main path of each step that is on it.
        self._main_indexes: dict[int, int] = {}
        #: For each failure step: the main step or the end of the job to which its success leads.
        self._exits: dict[int, _Target] = {}

    def plan_steps(self) -> list[PlannedStep]:
        self._follow_main_path()
        failure_ids = self._list_failure_steps()
        self._plan_main_steps()
        failure_plans_by_index = self._plan_failure_steps(failure_ids)
        unreachable_plans = self._plan_unreachable_steps()
        plans = [plan for plan in unreachable_plans if plan.step.step_id < self._start_id]
        for step_id, index in self._main_indexes.items():
            plans += self._plans[step_id], *failure_plans_by_index[index]
        return plans + [plan for plan in unreachable_plans if plan.step.step_id > self._start_id]

    def _resolve_target(
        self,
        step: JobStep,
        action: int,
        step_id: int,
        following: JobStep | None,
        *,
        is_success: bool,
    ) -> _Target:
        if action == StepAction.NEXT_STEP:
            if following:
                return following.step_id
            return StepAction.QUIT_WITH_SUCCESS if is_success else StepAction.QUIT_WITH_FAILURE
        if action not in StepAction:
            cause = f"Step {step.step_id} has the action {action}, which must be 1, 2, 3 or 4."
            raise build_source_error(step.location, cause)
        if action != StepAction.GO_TO_STEP:
            return StepAction(action)
        if step_id not in self._plans:
            cause = f"Step {step.step_id} goes to step {step_id}, which does not exist."
            raise build_source_error(step.location, cause)
        return step_id

    def _iterate_new_steps(self, target: _Target) -> Iterator[int]:
        """Yield the steps on the success path from `target`, up to one that has been recorded.

        The caller must record each step in `_main_indexes` or `_exits`.
        """
        while not (
            isinstance(target, StepAction) or target in self._main_indexes or target in self._exits
        ):
            yield target
            target = self._success_targets[target]

    def _follow_main_path(self) -> None:
        for index, step_id in enumerate(self._iterate_new_steps(self._start_id)):
            self._main_indexes[step_id] = index
        last_plan = self._plans[next(reversed(self._main_indexes))]
        target = self._success_targets[last_plan.step.step_id]
        if not isinstance(target, StepAction):
            self._plans[target].loop_end = last_plan.step
        elif target is StepAction.QUIT_WITH_FAILURE:
            last_plan.add_check(
                "If this step succeeded, the job reported a failure. The batch ends Done instead."
            )

    def _list_failure_steps(self) -> list[int]:
        """Return the failure steps, each before the one that its success leads to."""
        paths = []
        for main_id in self._main_indexes:
            path = []
            for step_id in self._iterate_new_steps(self._failure_targets[main_id]):
                path.append(step_id)
                self._exits[step_id] = StepAction.QUIT_WITH_FAILURE
            if path:
                target = self._success_targets[path[-1]]
                if not isinstance(target, StepAction) and target in path:
                    self._plans[target].loop_end = self._plans[path[-1]].step
                self._exits.update(dict.fromkeys(path, self._get_exit(target)))
                paths.append(path)
        # A path can only join one that was found earlier.
        return [step_id for path in reversed(paths) for step_id in path]

    def _get_exit(self, target: _Target) -> _Target:
        return target if isinstance(target, StepAction) else self._exits.get(target, target)

    def _plan_main_steps(self) -> None:
        """Set `runOn` on each main step that the job reaches whichever earlier step fails."""
        main_plans = [self._plans[step_id] for step_id in self._main_indexes]
        #: The first index that is reached after a failure of any of the steps so far.
        resume_index = 0
        for index, plan in enumerate(main_plans):
            if index and resume_index <= index:
                plan.run_on = RunCondition.COMPLETION
                plan.comments.append(
                    "The job reached this step after any earlier failure. Remove runOn to run it "
                    "in parallel, and only if the steps that it depends on succeed."
                )
            elif index and main_plans[index - 1].run_on is RunCondition.COMPLETION:
                plan.add_check(
                    "The job also reached this step after a failure that it ignored. Now any "
                    "earlier failure blocks it."
                )
            direct_target = self._failure_targets[plan.step.step_id]
            target = self._get_exit(direct_target)
            is_forward = not isinstance(target, StepAction) and self._main_indexes[target] > index
            target_index = self._main_indexes[target] if is_forward else len(main_plans)
            if direct_target is StepAction.QUIT_WITH_SUCCESS:
                # A guard, such as a test for the primary replica, must stop every later step.
                plan.is_barrier = index + 1 < len(main_plans)
                plan.add_check(
                    "If this step failed, the job reported success. The batch ends Errored instead."
                )
            elif not isinstance(target, StepAction):
                is_reached = is_forward and resume_index <= target_index
                plan.comments.append(self._describe_resumption(target, index, is_reached))
            resume_index = max(resume_index, target_index)

    def _describe_resumption(self, target_id: int, index: int, is_reached: bool) -> str:
        """Return the comment for the main step at `index`, whose failure leads to `target_id`."""
        label = self._plans[target_id].step.label
        if is_reached:
            return f"If this step fails, {label} still runs, but the batch ends Errored."
        if self._main_indexes[target_id] > index:
            return (
                f"{CHECK_PREFIX}If this step failed, the job continued at {label}. Now the steps "
                'that depend on it are Blocked. runOn="completion" would run that step after any '
                "earlier failure, including one that ended the job."
            )
        return (
            f"{CHECK_PREFIX}If this step failed, the job went back to {label}. The batch ends "
            "Errored instead. Add <Retry>, or use `rewind` and `restart`."
        )

    def _plan_failure_steps(self, step_ids: Sequence[int]) -> defaultdict[int, list[PlannedStep]]:
        """Return the failure steps, by the index of the last main step that leads to them."""
        trigger_counts: Counter[int] = Counter()
        last_indexes: defaultdict[int, int] = defaultdict(int)

        def add_triggers(target: _Target, count: int, last_index: int) -> None:
            if not isinstance(target, StepAction):
                trigger_counts[target] += count
                last_indexes[target] = max(last_indexes[target], last_index)

        for main_id, index in self._main_indexes.items():
            add_triggers(self._failure_targets[main_id], 1, index)
        plans_by_index: defaultdict[int, list[PlannedStep]] = defaultdict(list)
        for step_id in step_ids:
            plan, index = self._plans[step_id], last_indexes[step_id]
            plan.run_on = RunCondition.FAILURE
            plans_by_index[index].append(plan)
            if trigger_counts[step_id] <= index:
                plan.add_check(
                    f"The job ran this step after a failure of only {trigger_counts[step_id]} of "
                    f"the {index + 1} steps before it. Now it runs if any of them fails."
                )
            success_target = self._success_targets[step_id]
            failure_target = self._failure_targets[step_id]
            add_triggers(success_target, trigger_counts[step_id], index)
            if success_target is StepAction.QUIT_WITH_SUCCESS:
                plan.comments.append("The job then reported success. The batch ends Errored.")
            if not isinstance(success_target, StepAction) and (
                isinstance(failure_target, StepAction) or failure_target != success_target
            ):
                plan.add_check(
                    f"The job ran {self._plans[success_target].step.label} only if this step "
                    "succeeded. Now a failure of this step may not prevent it."
                )
            elif not isinstance(failure_target, StepAction) and isinstance(
                success_target, StepAction
            ):
                plan.add_check(
                    f"If this step failed, the job went to "
                    f"{self._plans[failure_target].step.label}. That action was not imported."
                )
        return plans_by_index

    def _plan_unreachable_steps(self) -> list[PlannedStep]:
        plans = [
            plan
            for step_id, plan in self._plans.items()
            if step_id not in self._main_indexes and step_id not in self._exits
        ]
        for plan in plans:
            plan.is_enabled = False
            plan.add_check(
                f"This step is disabled. The job starts at step {self._start_id}, and neither its "
                "main path nor a failure on that path leads here."
            )
        return plans
