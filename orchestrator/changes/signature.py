"""Digests of a process's definition, code and parameter values."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import scrypt

from orchestrator.config.command_scripts import read_named_files
from orchestrator.config.project import Project
from orchestrator.config.python_sources import get_source_digests
from orchestrator.config.variables import expand_variables
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.model.parameters import (
    EXECUTION_ID,
    BatchParameters,
    Parameters,
    get_parameter_key,
)
from orchestrator.model.process import Definition
from orchestrator.model.run_records import compute_digest
lazy from orchestrator.databases.targets import describe_connection

#: These differ in every batch, so they count only if the process is known to take them.
PER_BATCH_KEYS = frozenset({"batch_id", "batch_start", get_parameter_key(EXECUTION_ID)})
#: The cost of scrypt, which makes it slow to guess a secret from its digest in the store.
_SECRET_HASH_COST = 2**12


def compute_code_digest(project: Project, definition: Definition) -> str:
    """Return a digest of everything in `definition` and its code that can affect its result."""
    traits, code = definition.traits, definition.inferred and definition.inferred.code
    sources: object = definition.body
    if code:
        sources = code.digest if traits.is_sql_script else (code.digest, definition.body)
    elif traits.is_sql_script:
        sources = _normalize_sql(project, definition, definition.body)
    elif traits.runs_project_code:
        named_files = (
            read_named_files(definition.body, project.root) if traits.is_shell_command else ()
        )
        scripts = sorted(text for text, is_code in named_files if is_code)
        # A script can run Python files, as the command itself can.
        programs = [definition, *(definition._replace(body=script) for script in scripts)]
        sources = (
            definition.body,
            sorted(get_source_digests(project.root, programs).items()),
            scripts,
        )
    return compute_digest(
        str(definition.kind),
        sources,
        definition.connection,
        definition.target_group,
        definition.credentials,
        definition.transaction,
        definition.options,
        definition.output_table,
        [_normalize_sql(project, definition, check.query) for check in definition.checks],
    )


def compute_parameter_digests(
    names: Iterable[str],
    definition: Definition,
    batch: BatchParameters,
    watermark: str | None,
    salt: str,
) -> dict[str, str]:
    """Return a digest of the value of each parameter in `names`, by key, or "" if it has none."""
    values = Parameters(definition, batch, expand_variables, watermark)
    templates = Parameters(definition, batch, str, watermark)
    return {
        key: _compute_value_digest(key, values, templates, salt)
        for key in sorted(map(get_parameter_key, names))
    }


def _compute_value_digest(
    key: str, values: Mapping[str, str], templates: Mapping[str, str], salt: str
) -> str:
    try:
        if key not in values:
            return ""
        value = values[key]
    except InvalidInputError:
        return ""
    return compute_digest(value if value == templates[key] else _hash_secret(value, salt))


@lru_cache(maxsize=1000)
def _hash_secret(value: str, salt: str) -> bytes:
    data = value.encode(errors="surrogateescape")
    return scrypt(data, salt=salt.encode(), n=_SECRET_HASH_COST, r=8, p=1)


def _normalize_sql(project: Project, definition: Definition, sql: str) -> str:
    if not (connection := project.get_representative_connection(definition)):
        return collapse_whitespace(sql)
    return describe_connection(project, connection).database.normalize_script(sql)
