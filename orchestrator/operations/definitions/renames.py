"""Matches renamed processes to their stored rows, and rejects a rename that is not declared."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from copy import replace

from orchestrator.model.errors import Diagnostic
from orchestrator.model.kinds import CopyOptions
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Declaration, Definition
from orchestrator.store.processes import StoredProcess

#: By normalized process name.
Declarations = Mapping[str, Declaration]


def find_renames(
    loaded: Declarations, stored: Mapping[str, StoredProcess]
) -> dict[str, StoredProcess]:
    """Return the stored process that each renamed process replaces, by the new name's key."""
    return {
        key: former
        for key, declaration in loaded.items()
        if (former := stored.get(_get_former_key(declaration)))
        and (key not in stored or stored[key].is_retired)
    }


def add_former_names(
    loaded: Declarations, stored: Mapping[str, StoredProcess]
) -> dict[str, Declaration]:
    """Return `loaded` with the previous names of each process in `former_names`.

    Output tables use these names to identify a process's rows. `stored` has each renamed
    process under its new key.
    """
    declarations = dict(loaded)
    for key, declaration in loaded.items():
        definition, names = declaration.definition, []
        if previous := stored.get(key):
            names = [*previous.definition.former_names, previous.definition.name]
        # The table may have the former process's rows although this store has never run it.
        if definition.renamed_from and _get_former_key(declaration) not in map(
            normalize_name, names
        ):
            names.append(definition.renamed_from)
        former_names = tuple(
            name
            for name in dict.fromkeys(names)
            if name != definition.name and not _is_name_reused(name, key, loaded)
        )
        if former_names:
            definition = replace(definition, former_names=former_names)
            declarations[key] = declaration._replace(definition=definition)
    return declarations


def add_retired_writer_names(
    loaded: Declarations, retired: Iterable[Definition]
) -> dict[str, Declaration]:
    """Return `loaded` with the names of matching `retired` processes added to `former_names`.

    A retired process matches if it wrote the same output table, and identified its rows there by
    its name. The loaded process then replaces or continues the rows that the retired process left.
    If the table is shared, the two processes must also have the same `work_key`.
    """
    writers: dict[object, list[Definition]] = {}
    for definition in retired:
        if table_key := _get_row_table_key(definition):
            writers.setdefault(table_key, []).append(definition)
    declarations = dict(loaded)
    for key, declaration in loaded.items() if writers else ():
        definition = declaration.definition
        names = [
            name
            for writer in writers.get(_get_row_table_key(definition), ())
            if writer.work_key == definition.work_key
            or not (_has_shared_table(writer) or _has_shared_table(definition))
            for name in (*writer.former_names, writer.name)
            if not _is_name_reused(name, key, loaded)
        ]
        if names:
            former_names = tuple(dict.fromkeys((*definition.former_names, *names)))
            definition = replace(definition, former_names=former_names)
            declarations[key] = declaration._replace(definition=definition)
    return declarations


def find_conflicting_renames(loaded: Declarations) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each `renamedFrom` that is duplicated or names a loaded process."""
    claimed_keys = set()
    for key, declaration in loaded.items():
        definition, former_key = declaration.definition, _get_former_key(declaration)
        subject = f"Process '{definition.name}' has renamedFrom=\"{definition.renamed_from}\", but"
        if former_key in loaded and former_key != key:
            message = f"{subject} a process of that name is still defined. Remove one or the other."
            yield Diagnostic(declaration.location, message)
        elif former_key in claimed_keys:
            message = f"{subject} another process has the same renamedFrom. Keep one."
            yield Diagnostic(declaration.location, message)
        elif former_key:
            claimed_keys.add(former_key)


def find_unusable_renames(
    loaded: Declarations,
    stored: Mapping[str, StoredProcess],
    watermark_owner_ids: Container[int],
    is_still_defined: Callable[[StoredProcess], bool],
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each `renamedFrom` that cannot transfer a watermark safely.

    Either the former process may still be defined in a file that was not loaded, or the new name is
    already configured, so the former process's watermark would be lost.
    """
    for key, declaration in loaded.items():
        former = stored.get(_get_former_key(declaration))
        if former is None or former.key == key:
            continue
        name, former_name = declaration.definition.name, former.definition.name
        if is_still_defined(former):
            yield Diagnostic(
                declaration.location,
                f"Process '{name}' is renamed from '{former_name}', which may still be defined in "
                f"{former.declaration.location.file}. Load that file too.",
            )
        elif key in stored and not stored[key].is_retired and former.id in watermark_owner_ids:
            yield Diagnostic(
                declaration.location,
                f"Process '{name}' is already configured, so it cannot take over '{former_name}'. "
                "Copy the watermark with `orchestrator watermark set`, and remove renamedFrom.",
            )


def find_undeclared_renames(
    added: list[Declaration],
    undefined: list[StoredProcess],
    watermark_owner_ids: Container[int],
    prune: bool,
) -> Iterator[Diagnostic]:
    """Yield a diagnostic for each process in `undefined` whose rows could be loaded twice.

    `undefined` has the stored processes that no file defines any more. `prune` is whether they are
    being retired.
    """
    names_by_work = {
        key: new.definition.name for new in added for key in _list_work_keys(new.definition)
    }
    for process in undefined:
        name, location = process.definition.name, process.declaration.location
        hint = f'If it has been renamed, add renamedFrom="{name}" to its new definition.'
        copy_names = [
            names_by_work[k] for k in _list_work_keys(process.definition) if k in names_by_work
        ]
        if process.id in watermark_owner_ids and (prune or added):
            yield Diagnostic(
                location,
                f"Process '{name}' is no longer defined, and has a watermark. {hint} Otherwise "
                "remove the watermark with `orchestrator watermark clear`.",
            )
        elif not prune and copy_names:
            yield Diagnostic(
                location,
                f"Process '{name}' is no longer defined, and '{copy_names[0]}' would run the same "
                f"work as well. {hint} Otherwise retire it with `orchestrator configure --prune`.",
            )


def _list_work_keys(definition: Definition) -> list[object]:
    """Return keys of which a process shares at least one with its possible former definition.

    The incremental copies of one query into a shared table can overlap whatever their parameters.
    """
    keys = [definition.work_key]
    if _has_shared_table(definition) and definition.get_options(CopyOptions).cursor:
        keys.append((replace(definition, parameters=()).work_key, _get_row_table_key(definition)))
    return keys


def _is_name_reused(name: str, key: str, loaded: Declarations) -> bool:
    """Return whether `name` now belongs to another process with the same output table.

    `key` identifies the process in `loaded` whose output table is compared.
    """
    other_key, table = normalize_name(name), loaded[key].definition.output_table
    other_table = loaded[other_key].definition.output_table if other_key in loaded else None
    if other_key == key or not (table and other_table):
        return False
    return normalize_name(table.name) == normalize_name(other_table.name)


def _get_row_table_key(definition: Definition) -> tuple[str, str] | None:
    """Return the connection and name of the output table of `definition`, or None.

    The result is None unless the process identifies its rows in the table by its name. It does so
    if each of its targets replaces its own rows, or if it shares the table and is incremental.
    """
    table = definition.output_table
    if table and (
        (table.replaces and definition.target_group)
        or (table.shared and definition.is_incremental_transfer)
    ):
        return normalize_name(table.connection), normalize_name(table.name)
    return None


def _has_shared_table(definition: Definition) -> bool:
    return definition.output_table is not None and definition.output_table.shared


def _get_former_key(declaration: Declaration) -> str:
    former_name = declaration.definition.renamed_from
    return normalize_name(former_name) if former_name else ""
