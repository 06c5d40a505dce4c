"""SQLAlchemy engines for the project's connections, for use in users' Python code."""

import os
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, NullPool
from sqlalchemy.exc import NoSuchModuleError

from orchestrator.config.project import PROCESS_PROJECT_VARIABLE, SETTINGS_FILE, Project
from orchestrator.databases.targets import resolve_connection
from orchestrator.model.errors import InvalidInputError


def get_engine(name: str, **options: Any) -> Engine:
    """Return a new SQLAlchemy engine for the project's connection `name`.

    `options` are passed to `sqlalchemy.create_engine`. Outside a process, the project is found as
    the command line finds it. Raise InvalidInputError if the connection is unknown, or if its URL
    cannot be used.
    """
    root = os.environ.get(PROCESS_PROJECT_VARIABLE)
    project = Project.load(Path(root)) if root else Project.find()
    if not project.settings_files:
        raise InvalidInputError(
            f"There is no connection '{name}', because {project.root} has no {SETTINGS_FILE}. "
            "Run the program in the project directory, or set ORCHESTRATOR_PROJECT."
        )
    database, url = resolve_connection(project, name)
    # The interpreter outlives a function, so pooled sessions would stay open after it has returned.
    options.setdefault("poolclass", NullPool)
    try:
        return database.create_user_engine(url, **options)
    except NoSuchModuleError:
        raise InvalidInputError(
            f"Connection '{name}' has no engine, because no SQLAlchemy dialect is installed for "
            f"'{url.drivername}'. Install one, or add a connection whose URL names one."
        ) from None
