"""Responses that describe the freshness of resources."""

from datetime import datetime
from typing import TypedDict

lazy from orchestrator.state.freshness import ResourceFreshness


class FreshnessResponse(TypedDict):
    resource: str
    key: str
    last_write: datetime | None
    last_verified: datetime | None
    process: str
    target: str | None
    owner: str | None
    age_seconds: float | None
    max_age_seconds: float | None
    is_stale: bool
    reason: str | None


def serialize_freshness(row: ResourceFreshness) -> FreshnessResponse:
    return {
        "resource": row.name,
        "key": row.key,
        "last_write": row.last_write,
        "last_verified": row.last_verified,
        "process": row.process,
        "target": row.target,
        "owner": row.owner,
        "age_seconds": row.age_seconds,
        "max_age_seconds": row.max_age_seconds,
        "is_stale": row.is_stale,
        "reason": row.reason,
    }
