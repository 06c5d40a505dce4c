"""Under a case-sensitive collation, a name in T-SQL must have the case of its definition."""

import re
from collections import defaultdict

import pytest

from orchestrator.store import tables
from orchestrator.store.pending_log import pending_log_entry
from tests.support.paths import REPOSITORY_ROOT

SCRIPTS = [
    *REPOSITORY_ROOT.glob("deploy/*.sql"),
    *REPOSITORY_ROOT.glob("orchestrator/store/routines/sqlserver/*.sql"),
]
MODULES = list(REPOSITORY_ROOT.glob("orchestrator/databases/sqlserver/**/*.py"))
# Unlike int or nvarchar, these types are resolved as names. System objects are in lower case.
SYSTEM_NAME = re.compile(
    r"\b(?:sysname|hierarchyid|geography|geometry|(?:sys|msdb|tempdb|dbo)\.[\w.]+|[sx]p_\w+)\b",
    re.IGNORECASE,
)


def read_sql_without_literals(script):
    return re.sub(r"--[^\n]*|/\*.*?\*/|'[^']*'", " ", script.read_text(), flags=re.DOTALL)


def test_system_names_are_in_lower_case():
    names = {name for path in SCRIPTS + MODULES for name in SYSTEM_NAME.findall(path.read_text())}

    assert "sysname" in names
    assert {name for name in names if not name.islower()} == set()


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_each_variable_has_one_spelling(script):
    spellings = defaultdict(set)
    for variable in re.findall(r"@\w+", read_sql_without_literals(script)):
        spellings[variable.lower()].add(variable)

    assert [variants for variants in spellings.values() if len(variants) > 1] == []


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_store_names_have_the_case_of_their_definitions(script):
    store_tables = [*tables.execution.metadata.tables.values(), pending_log_entry]
    defined_names = {str(item.name) for table in store_tables for item in (table, *table.columns)}
    lower_case_names = set(map(str.lower, defined_names))
    words = set(re.findall(r"(?<![@\w\[])\w+", read_sql_without_literals(script)))

    assert {word for word in words - defined_names if word.lower() in lower_case_names} == set()
