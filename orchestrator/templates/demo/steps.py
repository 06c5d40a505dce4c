"""The demo's Python process. A function gets the parameters that it declares."""

import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

BAR_WIDTH = 24


def write_report(first_day: date, top_products: int) -> None:
    with closing(sqlite3.connect("warehouse.db", timeout=600)) as connection:
        stores, segments, products = (
            connection.execute(
                f"SELECT name, cents FROM {mart} ORDER BY cents DESC, name"
            ).fetchall()
            for mart in ("sales_by_store", "sales_by_segment", "sales_by_product")
        )
    total = sum(cents for _, cents in stores)
    sections = (
        f"Coffee and tea sales since {first_day}: {total / 100:,.2f} EUR\n",
        _format_chart("By store", stores),
        _format_chart("By kind of customer", segments),
        _format_chart(f"Top {top_products} products", products[:top_products]),
    )
    Path("report.txt").write_text("\n".join(sections), encoding="utf-8")


def _format_chart(title: str, rows: list[tuple[str, int]]) -> str:
    max_cents = max((cents for _, cents in rows), default=0) or 1
    bars = (
        f"  {name:<25}{cents / 100:>10,.2f}  {'#' * round(BAR_WIDTH * cents / max_cents)}\n"
        for name, cents in rows
    )
    return f"{title}\n{''.join(bars)}"
