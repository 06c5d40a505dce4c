"""Imports, before handlers are forked, what a database runner would import on first use."""

import workers.sql.maintenance
import workers.sql.target_listing  # noqa: F401
from orchestrator.config.project import Project
from orchestrator.databases.targets import describe_connection


def preload_databases(project: Project) -> None:
    for name in project.connections:
        describe_connection(project, name).database.preload_modules()
