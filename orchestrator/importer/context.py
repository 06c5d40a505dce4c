"""What the reader of an Agent job or an SSIS package needs from the project."""

from collections.abc import Callable
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.importer.loads import ImportedLoad
from orchestrator.inference.process_analyzer import ProcessAnalyzer
from orchestrator.model.errors import SourceLocation
from orchestrator.model.process import DEFAULT_GROUP


class PackageDeployment(NamedTuple):
    """Where a package is in the SSIS catalog, which its file does not say. None if unknown."""

    folder: str | None = None
    project: str | None = None
    environment: str | None = None


UNKNOWN_DEPLOYMENT = PackageDeployment()


class ImportContext(NamedTuple):
    project: Project
    #: The connection on which the imported SQL runs, unless the source identifies another.
    connection: str
    #: Splits a script into processes. Its arguments are the text, its location and its connection.
    split_script: Callable[[str, SourceLocation, str], ImportedLoad]
    analyzer: ProcessAnalyzer
    group: str = DEFAULT_GROUP
    deployment: PackageDeployment = UNKNOWN_DEPLOYMENT
