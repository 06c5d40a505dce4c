"""Finds and parses process files, within the size limits."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from lxml import etree

from orchestrator.config.files import compute_fingerprint, read_sql_text
from orchestrator.config.process_files import schema
from orchestrator.config.process_files.defaults import merge_defaults
from orchestrator.config.process_files.parser import ProcessParser, ScriptFile
from orchestrator.config.process_files.xml_reader import (
    Element,
    ElementReader,
    create_xml_parser,
    get_tag,
    list_xml_files,
)
from orchestrator.config.project import Project
from orchestrator.model.errors import (
    Diagnostic,
    InvalidInputError,
    OrchestratorError,
    SourceLocation,
)
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Declaration

MAX_PROCESS_COUNT = 500_000
MAX_TOTAL_BYTES = 200_000_000

_XML_DECLARATION_PATTERN = re.compile(r"<\?xml\s[^>]*\?>")


class SizeLimitError(OrchestratorError):
    """The files exceed `limit`. Loading stops at once, whereas other errors are collected."""

    def __init__(self, file: str, limit: str) -> None:
        super().__init__(
            f"{file}: This file exceeds the project's limit of {limit}. Split the work between "
            "projects."
        )


@dataclass
class ProcessFiles:
    """The declarations in a set of process files, and the errors found in them."""

    #: By normalized process name.
    declarations: dict[str, Declaration] = field(default_factory=dict)
    #: For each process file: the fingerprints of that file and of the scripts that it names.
    fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    #: False if a whole file is unreadable, which would make most graph errors misleading.
    is_complete: bool = True
    #: By normalized process name: where the text of the process's body starts.
    script_origins: dict[str, SourceLocation] = field(default_factory=dict)
    total_bytes: int = 0

    def count_bytes(self, file: str, size: int) -> None:
        """Add `size` bytes for `file`. Raise SizeLimitError if the total is then too large."""
        self.total_bytes += size
        if self.total_bytes > MAX_TOTAL_BYTES:
            limit = f"{MAX_TOTAL_BYTES // 10**6} MB of process files and scripts"
            raise SizeLimitError(file, limit)


class _ProcessElement(NamedTuple):
    element: Element
    #: The attributes of the enclosing <Processes> and <Sequence>.
    defaults: Mapping[str, Any] = {}
    sequence: str | None = None


type _FileContents = Sequence[_ProcessElement]


def read_process_files(project: Project, paths: Sequence[Path]) -> ProcessFiles:
    """Parse each file in `paths`, and the XML files under each directory in `paths`."""
    return _ProcessFileLoader(project).load_files(paths)


def read_process_text(project: Project, name: str, text: str) -> ProcessFiles:
    """Parse the XML `text`. `name` is used as the file name in messages and in the store."""
    return _ProcessFileLoader(project).load_text(name, text)


class _ProcessFileLoader:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._result = ProcessFiles()
        self._sequence_locations: dict[str, SourceLocation] = {}

    def load_files(self, paths: Sequence[Path]) -> ProcessFiles:
        files = {self._project.format_path(path): path for path in self._find_files(paths)}
        for name, path in files.items():
            self._count_bytes(name, path)
        contents: dict[str, _FileContents] = {}
        process_count = 0
        for name in sorted(files):
            contents[name] = self._read_root(name, self._parse_file(name, files[name]))
            process_count += len(contents[name])
            if process_count > MAX_PROCESS_COUNT:
                raise SizeLimitError(name, f"{MAX_PROCESS_COUNT:,} processes")
        for name in sorted(files):
            read_script = partial(self._read_script, name, files[name].parent)
            self._add_declarations(name, contents.pop(name), read_script)
        return self._result

    def load_text(self, name: str, text: str) -> ProcessFiles:
        def reject_script(_: str) -> ScriptFile:
            raise InvalidInputError(
                "Only a process file can name a script file. Put the script in <Sql>."
            )

        # `text` is already decoded, whatever encoding its XML declaration names.
        data = _XML_DECLARATION_PATTERN.sub("", text).encode(errors="replace")
        contents = self._read_root(name, self._parse_xml(name, data))
        self._add_declarations(name, contents, reject_script)
        return self._result

    def _find_files(self, paths: Sequence[Path]) -> Iterator[Path]:
        for path in paths:
            location = SourceLocation(self._project.format_path(path))
            if path.is_dir():
                files = list_xml_files(path)
                if not files:
                    self._reject_file(location, "The directory has no .xml files. Add one.")
                yield from files
            elif path.exists():
                yield path
            else:
                hint = "Check the path, or start a project with `orchestrator init`."
                self._reject_file(location, f"There is no such file or directory. {hint}")

    def _count_bytes(self, name: str, path: Path) -> None:
        self._result.count_bytes(name, path.stat().st_size if path.is_file() else 0)

    def _read_root(self, name: str, root: Element | None) -> _FileContents:
        if root is None:
            return []
        reader = ElementReader(name, self._result.diagnostics)
        tag, location = get_tag(root), reader.get_location(root)
        if tag.lower() == "process":
            return [_ProcessElement(root)]
        if tag.lower() != "processes":
            message = f"The root element is <{tag}>. It must be <Processes> or <Process>."
            self._reject_file(location, message)
            return []
        if not len(root):
            self._reject_file(location, "<Processes> is empty. Add a <Process> to it.")
        defaults = reader.read_attributes(root, schema.PROCESSES)
        elements: list[_ProcessElement] = []
        for tag, child in reader.read_children(root, schema.PROCESSES):
            if tag == "Sequence":
                elements += self._read_sequence(reader, child, defaults)
            else:
                elements.append(_ProcessElement(child, defaults))
        return elements

    def _read_sequence(
        self, reader: ElementReader, element: Element, file_defaults: Mapping[str, Any]
    ) -> _FileContents:
        attributes = reader.read_attributes(element, schema.SEQUENCE)
        name, location = attributes.pop("name", None), reader.get_location(element)
        if not len(element):
            reader.add_diagnostic(element, "<Sequence> is empty. Add a <Process> to it.")
        if name and (other := self._sequence_locations.get(normalize_name(name))):
            message = f"Duplicate name: sequence '{name}' is already defined at {other}."
            reader.add_diagnostic(element, f"{message} Rename one of them.")
        self._sequence_locations.setdefault(normalize_name(name or ""), location)
        defaults = merge_defaults(file_defaults, attributes)
        children = reader.read_children(element, schema.SEQUENCE)
        return [_ProcessElement(child, defaults, name) for _, child in children]

    def _parse_file(self, name: str, path: Path) -> Element | None:
        location = SourceLocation(name)
        if not path.is_file():
            self._reject_file(location, "The path is neither a regular file nor a directory.")
            return None
        try:
            data = path.read_bytes()
        except OSError as error:
            self._reject_file(location, f"The file cannot be read: {error.strerror}.")
            return None
        self._result.fingerprints[name] = {name: compute_fingerprint(data)}
        return self._parse_xml(name, data)

    def _parse_xml(self, name: str, data: bytes) -> Element | None:
        if not data.strip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"):
            message = "The file is empty. Add a <Process>, or delete it."
            self._reject_file(SourceLocation(name, 1), message)
            return None
        try:
            root = etree.fromstring(data, create_xml_parser())
        except etree.XMLSyntaxError as error:
            self._reject_file(SourceLocation(name, error.lineno), _format_syntax_error(error))
            return None
        if root.getroottree().docinfo.doctype:
            message = "The file has a DOCTYPE. Entities are never resolved, so remove it."
            self._reject_file(SourceLocation(name, 1), message)
            return None
        return root

    def _add_declarations(
        self, file: str, contents: _FileContents, read_script: Callable[[str], ScriptFile]
    ) -> None:
        reader = ElementReader(file, self._result.diagnostics)
        parser = ProcessParser(reader, self._project, read_script)
        groups_by_sequence: dict[str, str] = {}
        for position, (element, defaults, sequence) in enumerate(contents):
            if parsed_process := parser.parse_process(element, defaults):
                definition, script_origin = parsed_process
                if sequence:
                    definition = definition._replace(sequence=sequence)
                    group = groups_by_sequence.setdefault(sequence, definition.group)
                    if normalize_name(group) != normalize_name(definition.group):
                        reader.add_diagnostic(
                            element,
                            f"Sequence '{sequence}' has processes of the groups '{group}' and "
                            f"'{definition.group}', which run in different batches. Use one group.",
                        )
                declaration = Declaration(definition, reader.get_location(element), position)
                key = normalize_name(definition.name)
                first_declaration = self._result.declarations.setdefault(key, declaration)
                if script_origin:
                    self._result.script_origins.setdefault(key, script_origin)
                if first_declaration is not declaration:
                    reader.add_diagnostic(
                        element,
                        f"Duplicate name: process '{definition.name}' is already defined at "
                        f"{first_declaration.location}. Rename or remove one of them.",
                    )

    def _read_script(self, process_file: str, directory: Path, relative_path: str) -> ScriptFile:
        # Process files are often written on Windows.
        path = directory / relative_path.replace("\\", "/")
        name = self._project.format_path(path)
        if not path.is_file():
            raise InvalidInputError(
                f"There is no file {name}. The path is relative to this XML file."
            )
        self._count_bytes(name, path)
        text = read_sql_text(path, name, self._project.sql_encoding)
        self._result.fingerprints[process_file][name] = compute_fingerprint(path.read_bytes())
        if not text.strip():
            raise InvalidInputError(f"{name} is empty. Write the script in it.")
        return ScriptFile(name, text.rstrip())

    def _reject_file(self, location: SourceLocation, message: str) -> None:
        self._result.diagnostics.append(Diagnostic(location, message))
        self._result.is_complete = False


def _format_syntax_error(error: etree.XMLSyntaxError) -> str:
    cause = collapse_whitespace(error.msg)
    if "encoding" in cause.lower():
        hint = "Save the file as UTF-8, and declare that encoding or none."
    elif "XML or text declaration" in cause or "XML declaration" in cause:
        hint = "Nothing may come before <?xml ...?>, not even a blank line."
    elif "Extra content" in cause:
        hint = "Put several processes inside one <Processes> element."
    else:
        hint = "Check the tags and quotes; in text, write < as &lt; and & as &amp;."
    return f"The XML is malformed: {cause}. {hint}"
