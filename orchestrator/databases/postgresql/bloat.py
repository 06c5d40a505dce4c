"""Estimates how much a rebuild would shrink a B-tree index.

The estimate comes from the table's rows. It needs no extension, and no statistics, which may be
stale or missing just after a load.
"""

import math

from orchestrator.databases.session import Session

_SAMPLE_PAGE_COUNT = 5000
#: The bytes of a page's header and of a B-tree's special space.
_PAGE_OVERHEAD = 40
_INNER_FILL = 0.7
_ROW_ID_BYTES = 6
# An operator class needs support function 4 for deduplication.
_INDEX_DEFINITION_SQL = """
    SELECT i.indrelid::regclass::text, pg_relation_size(i.indrelid),
        current_setting('block_size')::int, pg_get_expr(i.indpred, i.indrelid),
        ARRAY(SELECT pg_get_indexdef(c.oid, n, false) FROM generate_series(1, i.indnatts) n),
        coalesce((SELECT option_value::int FROM pg_options_to_table(c.reloptions)
            WHERE option_name = 'fillfactor'), 90),
        NOT i.indisunique AND i.indnatts = i.indnkeyatts
            AND coalesce((SELECT option_value::bool FROM pg_options_to_table(c.reloptions)
                WHERE option_name = 'deduplicate_items'), true)
            AND NOT EXISTS (SELECT FROM pg_collation
                WHERE oid = ANY(i.indcollation) AND NOT collisdeterministic)
            AND NOT EXISTS (SELECT FROM pg_opclass o WHERE o.oid = ANY(i.indclass)
                AND NOT EXISTS (SELECT FROM pg_amproc WHERE amprocfamily = o.opcfamily
                    AND amproclefttype = o.opcintype AND amprocnum = 4))
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE c.oid = $1
"""


def estimate_bloat_percent(session: Session, index_id: int, page_count: int) -> float:
    """Return the percentage of the index's `page_count` pages that a rebuild would free."""
    definitions = session.run_query(_INDEX_DEFINITION_SQL, index_id)
    if not definitions:
        # The index has been dropped or replaced since it was listed.
        return 0
    table, table_bytes, page_bytes, predicate, columns, fill_factor, is_deduplicated = definitions[
        0
    ]
    # A sample could miss the few rows of a partial index, which the index itself finds quickly.
    sample_fraction = (
        1 if predicate else min(1, _SAMPLE_PAGE_COUNT * page_bytes / max(table_bytes, 1))
    )
    source = f"ONLY {table}" + (
        f" TABLESAMPLE SYSTEM ({100 * sample_fraction:.9f})" if sample_fraction < 1 else ""
    )
    keys = ", ".join(f"k{number}" for number in range(len(columns)))
    rows_sql = f"(SELECT {', '.join(columns)} FROM {source} WHERE {predicate or 'true'}) r ({keys})"
    # A row's header is 24 bytes. An entry's is 8, or 16 with a null, and its pointer is 4 more.
    size_sql = f"(pg_column_size(ROW({keys})) - 9) / 8 * 8 + 4 + 8 * least(num_nulls({keys}), 1)"
    if is_deduplicated:
        # A posting list grows until it is a tenth of a page long.
        ids_per_entry = f"greatest(({page_bytes // 10} - size) / {_ROW_ID_BYTES}, 1)"
        entry_count_sql = f"ceil(n::float / {ids_per_entry})"
        query = f"""
            SELECT sum({entry_count_sql}),
                sum(least(n * size, {entry_count_sql} * (size + 4) + n * {_ROW_ID_BYTES}))
            FROM (SELECT count(*) n, max({size_sql}) size FROM {rows_sql} GROUP BY {keys}) g
        """
    else:
        query = f"SELECT count(*), sum({size_sql}) FROM {rows_sql}"
    ((entry_count, total_bytes),) = session.run_query(query)
    needed_page_count = _estimate_page_count(
        (entry_count or 0) / sample_fraction,
        (total_bytes or 0) / sample_fraction,
        page_bytes - _PAGE_OVERHEAD,
        fill_factor / 100,
    )
    return max(0, 100 * (1 - needed_page_count / max(page_count, 1)))


def _estimate_page_count(
    entry_count: float, total_bytes: float, usable_bytes: int, fill_fraction: float
) -> float:
    """Return the page count of a rebuilt index: its leaves, inner pages and metapage."""
    if not entry_count:
        return 1
    entry_bytes = total_bytes / entry_count
    # Each page also holds a high key.
    leaf_count = math.ceil(
        entry_count
        / max(1, min(usable_bytes * fill_fraction // entry_bytes, usable_bytes // entry_bytes - 1))
    )
    fan_out = max(2, usable_bytes * _INNER_FILL // entry_bytes)
    return 1 + leaf_count + math.ceil((leaf_count - 1) / (fan_out - 1))
