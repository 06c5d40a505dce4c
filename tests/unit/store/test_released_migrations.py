"""A released migration never changes, not even through a rename."""

from hashlib import sha256
from pathlib import Path

from orchestrator.store.migrations.versions import v0001_first_format


def test_migration_0001_is_unchanged_since_its_release():
    digest = sha256(Path(v0001_first_format.__file__).read_text().encode()).hexdigest()

    assert digest == "3e2792ecd30466680fbecc5283798920647371161abe713355c4bfb6b6a41ac1"
