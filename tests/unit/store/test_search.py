"""The search condition of the lists in the store."""

import pytest
from sqlalchemy import NullPool, create_engine, literal, select

from orchestrator.store.queries.search import build_search_condition


@pytest.mark.parametrize(
    ("search", "is_match"),
    [("Échec", True), ("Straße", True), ("[DBO].[ord", True), ("%", False), ("Éclat", False)],
)
def test_text_is_found_as_it_is_displayed(search, is_match):
    condition = build_search_condition(search, literal("Échec: Straße in dbo.[Orders]"))

    with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
        assert connection.scalar(select(condition)) == is_match
