"""Rejects changes to a store that belongs to another ORCHESTRATOR_ENV."""

from collections.abc import Collection

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.store import environments
from orchestrator.store.environments import NO_ENVIRONMENT

_ADOPTION_HINT = (
    "If this environment loads the same databases, check `orchestrator watermark list` there, and "
    "then run `orchestrator adopt-store` here."
)


def check_store_owner(connection: Connection, project: Project) -> None:
    """Raise if the store holds the watermarks and batches of another environment."""
    environment = project.environment or NO_ENVIRONMENT
    if owners := environments.find_owner_environments(connection) - {environment}:
        settings_file = project.overlay_name or "orchestrator.toml"
        raise InvalidInputError(
            f"The store holds the watermarks and batches of {describe_environments(owners)}, and "
            f"this program runs in {describe_environments([environment])}. Correct "
            f"ORCHESTRATOR_ENV, or give this environment its own `store` in {settings_file}. "
            f"{_ADOPTION_HINT}"
        )


def describe_environments(names: Collection[str]) -> str:
    return " and ".join(
        f"environment '{name}'" if name else "the default environment" for name in sorted(names)
    )
