"""Starts the pending follow-on batches, including those that no command is following."""

from functools import partial

from orchestrator.config.project import Project
from orchestrator.operations.batches.follow_ons import start_follow_on
from orchestrator.services.periodic import PeriodicTasks
from orchestrator.store import follow_ons
from orchestrator.store.store import Store


def start_pending_follow_ons(project: Project, store: Store, tasks: PeriodicTasks) -> None:
    """Start the pending follow-on batches, in one background task for each group.

    The tasks are separate because a submission can block on its group's databases.
    """
    with store.connect() as connection:
        requests = follow_ons.list_pending_requests(connection)

    def start_group_requests(group: str) -> None:
        for request in requests:
            if request.group == group:
                start_follow_on(project, store, request)

    for group in dict.fromkeys(request.group for request in requests):
        tasks.start_task(("follow-on", group), partial(start_group_requests, group))
