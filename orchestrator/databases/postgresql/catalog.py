"""Reads a PostgreSQL catalog in a fixed number of queries, plus one for each view in use."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from orchestrator.databases.catalog import (
    CatalogLink,
    CatalogListing,
    CatalogObject,
    LinkKind,
    ObjectKind,
    get_foreign_key_link_kinds,
)
from orchestrator.databases.query import RunQuery

_SESSION = """
    SELECT current_database(), array_to_string(current_schemas(false), chr(31)),
        quote_literal(current_setting('search_path')),
        coalesce((SELECT nspname::text FROM pg_namespace WHERE nspname = current_user), '')
"""
# With only pg_catalog on the path, the server writes every other name with its schema.
_QUALIFY_NAMES = "SELECT set_config('search_path', 'pg_catalog', false)"
# The server locks the tables that a definition names, and so waits for an open TRUNCATE.
_SET_LOCK_TIMEOUT = "SELECT set_config('lock_timeout', '5s', false)"
_OBJECTS = """
    WITH schemas AS (
        SELECT oid, nspname FROM pg_namespace
        WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
    ), relations AS (
        SELECT c.oid, nspname, relname, relkind
        FROM pg_class c JOIN schemas s ON s.oid = relnamespace
    ), installed AS (
        SELECT classid, objid FROM pg_depend WHERE deptype = 'e'
    ), calling AS (
        SELECT DISTINCT classid, objid FROM pg_depend WHERE refclassid = 'pg_proc'::regclass
    )
    SELECT nspname, relname,
        CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view'
            WHEN 'S' THEN 'sequence' ELSE 'table' END,
        CASE WHEN relkind IN ('v', 'm') THEN quote_literal(format('%I.%I', nspname, relname))
            ELSE '' END,
        '', (oid IN (SELECT objid FROM installed WHERE classid = 'pg_class'::regclass))::int, 0
    FROM relations WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S')
    UNION ALL
    SELECT i.nspname, i.relname, 'index', '', t.relname, 0, 0
    FROM pg_index JOIN relations i ON i.oid = indexrelid JOIN relations t ON t.oid = indrelid
    UNION ALL
    SELECT nspname, proname, CASE prokind WHEN 'p' THEN 'procedure' ELSE 'function' END,
        CASE WHEN lanname = 'internal' AND prokind <> 'a' THEN ''
            WHEN objid IS NOT NULL AND lanname = 'c' THEN ''
            WHEN prokind <> 'a' THEN pg_get_functiondef(p.oid)
            ELSE 'CREATE AGGREGATE a (' || (
                SELECT string_agg(format('SFUNC = %I.%I', n.nspname, f.proname), ', ')
                FROM pg_aggregate JOIN pg_proc f ON f.oid IN (aggtransfn, aggfinalfn)
                JOIN pg_namespace n ON n.oid = f.pronamespace WHERE aggfnoid = p.oid) || ')'
        END, '', (objid IS NOT NULL)::int, (provolatile = 'v')::int
    FROM pg_proc p JOIN schemas s ON s.oid = pronamespace JOIN pg_language l ON l.oid = prolang
    LEFT JOIN installed ON objid = p.oid AND classid = 'pg_proc'::regclass
    UNION ALL
    SELECT nspname, tgname, 'trigger', pg_get_triggerdef(t.oid), relname, 0, 0
    FROM pg_trigger t JOIN relations r ON r.oid = tgrelid WHERE NOT tgisinternal
    UNION ALL
    SELECT nspname, rulename, 'trigger', pg_get_ruledef(w.oid), relname, 0, 0
    FROM pg_rewrite w JOIN relations r ON r.oid = ev_class WHERE rulename <> '_RETURN'
    UNION ALL
    SELECT nspname, polname, 'trigger', 'CREATE POLICY p ON t USING (' || concat_ws(', ',
        pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) || ')', relname, 0, 0
    FROM pg_policy JOIN relations r ON r.oid = polrelid
    UNION ALL
    SELECT nspname, relname || ' ' || label, 'trigger',
        'CREATE RULE r AS ON INSERT OR UPDATE TO t DO SELECT ' || expression, relname, 0, 0
    FROM (
        SELECT adrelid, 'default ' || adnum, pg_get_expr(adbin, adrelid)
        FROM pg_attrdef JOIN calling ON objid = oid AND classid = 'pg_attrdef'::regclass
        UNION ALL
        SELECT conrelid, conname::text, pg_get_expr(conbin, conrelid)
        FROM pg_constraint JOIN calling ON objid = oid AND classid = 'pg_constraint'::regclass
    ) AS expressions (relation, label, expression) JOIN relations r ON r.oid = relation
"""
# `_OBJECTS` returns a view's name as a literal, instead of its definition.
_VIEW_DEFINITION = """
    SELECT 'CREATE VIEW v AS ' || pg_get_viewdef(to_regclass({name_literal}))
    FROM (SELECT set_config('search_path', 'pg_catalog', true) OFFSET 0) AS settings
"""
_LINKS = """
    SELECT pn.nspname, p.relname, cn.nspname, c.relname, c.relispartition::int, rules,
        (SELECT string_agg(attname, chr(31)) FROM pg_attribute
            WHERE attrelid = parent AND attnum = ANY (parent_key)),
        (SELECT string_agg(attname, chr(31)) FROM pg_attribute
            WHERE attrelid = child AND attnum = ANY (child_key))
    FROM (
        SELECT inhparent, inhrelid, NULL, NULL, NULL FROM pg_inherits
        UNION ALL
        SELECT confrelid, conrelid, confdeltype::text || confupdtype::text, confkey, conkey
        FROM pg_constraint WHERE contype = 'f'
    ) AS links (parent, child, rules, parent_key, child_key)
    JOIN pg_class p ON p.oid = parent JOIN pg_namespace pn ON pn.oid = p.relnamespace
    JOIN pg_class c ON c.oid = child JOIN pg_namespace cn ON cn.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'f')
"""
_REFERENTIAL_ACTIONS = {"c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}
_SEPARATOR = chr(31)


def read_listing(run_query: RunQuery) -> CatalogListing:
    database, schemas, search_path_literal, user_schema = run_query(_SESSION)[0]
    run_query(_SET_LOCK_TIMEOUT)
    run_query(_QUALIFY_NAMES)
    try:
        rows = run_query(_OBJECTS)
    finally:
        run_query(f"SELECT set_config('search_path', {search_path_literal}, false)")
    objects = [
        CatalogObject(
            schema,
            name,
            ObjectKind(kind),
            definition,
            table,
            bool(is_installed),
            is_volatile=bool(is_volatile),
        )
        for schema, name, kind, definition, table, is_installed, is_volatile in rows
    ]
    objects = [
        catalog_object._replace(
            definition=None,
            fetch_definition=partial(_fetch_view_definition, run_query, catalog_object),
        )
        if catalog_object.kind in (ObjectKind.VIEW, ObjectKind.MATERIALIZED_VIEW)
        else catalog_object
        for catalog_object in objects
    ]
    links = [link for row in run_query(_LINKS) for link in _build_links(row)]
    return CatalogListing(database, _split_names(schemas), objects, links, user_schema=user_schema)


def _fetch_view_definition(run_query: RunQuery, view: CatalogObject) -> str | None:
    definition: str | None = run_query(_VIEW_DEFINITION.format(name_literal=view.definition))[0][0]
    return definition


def _build_links(row: Sequence[Any]) -> Iterator[CatalogLink]:
    schema, parent, child_schema, child, is_partition, rules, parent_key, child_key = row
    if rules:
        kinds = get_foreign_key_link_kinds(
            _REFERENTIAL_ACTIONS.get(rules[0], ""), _REFERENTIAL_ACTIONS.get(rules[1], "")
        )
        yield CatalogLink(
            child_schema, child, schema, parent, LinkKind.REFERS_TO, _split_names(child_key)
        )
    else:
        kinds = [LinkKind.PARTITION if is_partition else LinkKind.INHERITANCE]
    for kind in kinds:
        yield CatalogLink(schema, parent, child_schema, child, kind, _split_names(parent_key))


def _split_names(names: str | None) -> tuple[str, ...]:
    return tuple(names.split(_SEPARATOR)) if names else ()
