"""Loads a package, and the files of its project that are in the same directory."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from orchestrator.config.process_files.xml_reader import Element
from orchestrator.importer.loads import build_source_error
from orchestrator.importer.ssis.connection_managers import (
    ConnectionManager,
    parse_connection_manager,
)
from orchestrator.importer.ssis.documents import DTS, get_property, read_document
from orchestrator.importer.ssis.tasks import Task, TaskKind
from orchestrator.model.errors import InvalidConfigurationError, SourceLocation


class Package:
    def __init__(self, path: Path, project_managers: Mapping[str, ConnectionManager]) -> None:
        """Read the package at `path`, or raise InvalidConfigurationError."""
        self.path = path
        self.root = Task(element := read_document(path))
        if element.tag != f"{DTS}Executable":
            cause = "The file is not an SSIS package: its root element is not DTS:Executable."
            raise self.build_error(element, cause)
        if element.find(f"{DTS}Property[@{DTS}Name='ObjectName']") is not None:
            cause = "The package has the format of SQL Server 2008 or earlier. Upgrade it."
            raise self.build_error(element, cause)
        self._project_managers = project_managers
        self._managers: dict[str, ConnectionManager] = {}
        for manager in element.iterfind(f"{DTS}ConnectionManagers/{DTS}ConnectionManager"):
            self._managers |= _index_manager(manager, "Package")

    @cached_property
    def enabled_tasks(self) -> list[Task]:
        return list(self.root.walk_enabled_tasks())

    @property
    def has_configurations(self) -> bool:
        """Whether a package configuration can change any property at run time."""
        return self.root.element.find(f"{DTS}Configurations/{DTS}Configuration") is not None

    @cached_property
    def variable_names(self) -> set[str]:
        variables = self.root.element.iter(f"{DTS}Variable")
        return {get_property(variable, "ObjectName") for variable in variables}

    def find_manager(self, reference: str) -> ConnectionManager | None:
        """Return the connection manager with the id or the path `reference`, or None."""
        key = reference.removesuffix(":external").lower()
        return self._managers.get(key) or self._project_managers.get(key)

    def build_error(self, element: Element, cause: str) -> InvalidConfigurationError:
        return build_source_error(SourceLocation(str(self.path), element.sourceline), cause)


class PackageDirectory:
    """The files next to a package. A missing or unreadable one is not an error."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._packages: dict[str, Package | str] = {}

    def read_package(self, path: Path) -> Package:
        return Package(path, self._project_managers)

    def find_package(self, file_name: str) -> Package | str:
        """Return the package `file_name`, or the reason why it cannot be read."""
        if (key := file_name.lower()) not in self._packages:
            self._packages[key] = f"{file_name} is not in the same directory"
            if path := self._paths_by_name.get(key):
                try:
                    self._packages[key] = self.read_package(path)
                except InvalidConfigurationError as error:
                    cause = error.diagnostics[0].message.rstrip(".")
                    self._packages[key] = f"{file_name} cannot be read ({cause})"
        return self._packages[key]

    def walk_packages(self, first_package: Package | str) -> Iterator[Package | str]:
        """Yield `first_package` and each package that it runs, directly or not, once."""
        packages, seen_packages = [first_package], {first_package}
        for package in packages:
            yield package
            for task in () if isinstance(package, str) else package.enabled_tasks:
                if task.kind is TaskKind.PACKAGE and (file_name := task.child_file_name):
                    child = self.find_package(file_name)
                    if child not in seen_packages:
                        seen_packages.add(child)
                        packages.append(child)

    def find_project_name(self) -> str:
        """Return the name in the directory's project file, or else the directory's name."""
        for document in self._read_documents(".dtproj"):
            for element in document.iterfind(".//{*}Project/{*}Properties/{*}Property"):
                if get_property(element, "Name") == "Name" and (element.text or "").strip():
                    return (element.text or "").strip()
        return self._path.resolve().name or "project"

    @cached_property
    def _paths_by_name(self) -> dict[str, Path]:
        try:
            return {path.name.lower(): path for path in sorted(self._path.iterdir())}
        except OSError:
            return {}

    @cached_property
    def _project_managers(self) -> dict[str, ConnectionManager]:
        managers: dict[str, ConnectionManager] = {}
        for document in self._read_documents(".conmgr"):
            managers |= _index_manager(document, "Project")
        return managers

    def _read_documents(self, extension: str) -> Iterator[Element]:
        for name, path in self._paths_by_name.items():
            if name.endswith(extension):
                with suppress(InvalidConfigurationError):
                    yield read_document(path)


def _index_manager(element: Element, scope: str) -> dict[str, ConnectionManager]:
    """Return the manager `element`, by each key with which a task can refer to it."""
    manager = parse_connection_manager(element)
    keys = get_property(element, "DTSID"), f"{scope}.ConnectionManagers[{manager.name}]"
    return {key.lower(): manager for key in keys if key}
