"""Lists the freshness of resources."""

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.names import normalize_name
from orchestrator.state.freshness import FreshnessEvaluator, ResourceFreshness
from orchestrator.store.store import Store


def list_freshness(
    project: Project, store: Store, pattern: str | None = None, *, only_stale: bool = False
) -> list[ResourceFreshness]:
    """Return the freshness of each resource that a runnable process writes, sorted by key."""
    with store.connect() as connection:
        evaluator = FreshnessEvaluator(connection, project)
    resources = evaluator.resources
    if pattern:
        key, scopes = normalize_name(pattern), evaluator.history.graph.scopes
        resources = [resource for resource in resources if resource.is_matched_by(key, scopes)]
        if not resources:
            hint = format_suggestion(pattern, [resource.name for resource in evaluator.resources])
            raise InvalidInputError(f"No process writes a resource that matches '{pattern}'.{hint}")
    rows = map(evaluator.evaluate_resource, resources)
    return [row for row in rows if row.is_stale or not only_stale]


def list_monitored_freshness(connection: Connection, project: Project) -> list[ResourceFreshness]:
    """Return the freshness of the resources that have a `max_age_hours`."""
    if not project.max_age_hours:
        return []
    evaluator = FreshnessEvaluator(connection, project)
    resources = filter(evaluator.get_max_age_seconds, evaluator.resources)
    return list(map(evaluator.evaluate_resource, resources))
