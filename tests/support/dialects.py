"""Parameters for module-scoped fixtures that run once for each dialect."""

import pytest


def build_dialect_params(group, dialects=("sqlite", "postgresql", "sqlserver")):
    """Return one fixture parameter for each of `dialects`, in the xdist group `group`.

    The SQL Server parameter is only in the group "sqlserver". With a second group, xdist would
    run it in parallel with the other SQL Server tests.
    """
    return [
        pytest.param(
            dialect, marks=pytest.mark.xdist_group(dialect if dialect == "sqlserver" else group)
        )
        for dialect in dialects
    ]
