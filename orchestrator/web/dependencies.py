"""The application state and the parameter types that the routes share."""

from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Path, Query, Request

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.operations.reports.capacity_plan import CapacityPlan
from orchestrator.operations.reports.timing import MedianSeconds
from orchestrator.services.batch_supervisor import BatchSupervisor
from orchestrator.store.store import Store
from orchestrator.web.auth import DashboardAuthenticator
from orchestrator.web.background_cache import BackgroundCache
from orchestrator.web.completed_actions import CompletedActions

#: The number of future due times that are listed for each schedule.
SCHEDULE_PREVIEW_COUNT = 3
DEFAULT_GRAPH_SIZE = 24
MAX_GRAPH_SIZE = 200
_MAX_BATCH_ID = 2**31 - 1
_MEDIAN_LIFETIME_SECONDS = 600


@dataclass(frozen=True)
class AppState:
    settings: SettingsReloader
    store: Store
    authenticator: DashboardAuthenticator
    supervisor: BatchSupervisor
    completed_actions: CompletedActions = field(default_factory=CompletedActions)
    plans: BackgroundCache[CapacityPlan] = field(default_factory=BackgroundCache)
    medians: BackgroundCache[MedianSeconds] = field(
        default_factory=lambda: BackgroundCache(_MEDIAN_LIFETIME_SECONDS)
    )

    @property
    def project(self) -> Project:
        return self.settings.latest

    def mask_secrets(self, text: str) -> str:
        return SecretMasker(self.project).mask(text)


def get_app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.app_state
    return app_state


AppStateDependency = Annotated[AppState, Depends(get_app_state)]
BatchId = Annotated[int, Path(ge=1, le=_MAX_BATCH_ID)]
OptionalBatchId = Annotated[int | None, Query(ge=1, le=_MAX_BATCH_ID)]
PageNumber = Annotated[int, Query(ge=1, le=1_000_000)]
GraphSize = Annotated[int, Query(ge=2, le=MAX_GRAPH_SIZE)]
