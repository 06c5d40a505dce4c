"""`init` on a full disk."""

import errno
from pathlib import Path

import pytest

from orchestrator.model.errors import InvalidInputError
from orchestrator.operations.admin.scaffold import init_project


def test_init_leaves_no_truncated_file_on_a_full_disk(tmp_path, monkeypatch):
    def write_to_full_disk(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)

    with pytest.raises(InvalidInputError, match="No space left"):
        init_project(tmp_path)

    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
