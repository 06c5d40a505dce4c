from orchestrator.changes.files import take_file_fingerprint


def test_symlink_to_an_ancestor_directory_is_not_followed(tmp_path):
    (tmp_path / "data/day").mkdir(parents=True)
    (tmp_path / "data/day/a.csv").write_text("1")
    expected = take_file_fingerprint(tmp_path, "data", None, lambda: None)
    (tmp_path / "data/day/parent").symlink_to("..")
    actual = take_file_fingerprint(tmp_path, "data", None, lambda: None)
    assert (actual.definition, actual.content) == (expected.definition, expected.content)
