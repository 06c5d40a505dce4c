import pickle

import pytest

from orchestrator.changes.signature import compute_code_digest, compute_parameter_digests
from orchestrator.config.project import Project
from orchestrator.model.kinds import LoadOptions, ProcessKind
from orchestrator.model.parameters import BatchParameters
from orchestrator.model.process import Definition, OutputTable


def compute_digest(template):
    batch = BatchParameters({"key": template}, {}, {}, {})
    return compute_parameter_digests(["Key"], Definition("p", "Sql"), batch, None, "salt")["key"]


def test_value_from_a_variable_counts_and_has_no_fast_digest(monkeypatch):
    monkeypatch.setenv("API_KEY", "one")
    first_digest = compute_digest("${API_KEY}")
    monkeypatch.setenv("API_KEY", "two")
    assert len({first_digest, compute_digest("${API_KEY}"), compute_digest("two")}) == 3


@pytest.mark.parametrize(
    "command",
    ["python -m etl.main", "python -um etl", "python -metl.main", "python -m 'etl'", "sh run.sh"],
)
def test_code_of_a_command_includes_the_modules_that_it_runs(tmp_path, command):
    (tmp_path / "etl").mkdir()
    (tmp_path / "orchestrator.toml").touch()
    (tmp_path / "run.sh").write_text("python load.py")
    for name in ("load.py", "etl/main.py", "etl/__main__.py"):
        (tmp_path / name).write_text("import rates")
    project, digests = Project.load(tmp_path), set()
    for source in ("RATE = 1", "RATE = 20"):
        (tmp_path / "rates.py").write_text(source)
        digests.add(compute_code_digest(project, Definition("p", ProcessKind.COMMAND, command)))
    assert len(digests) == 2


def test_code_digest_is_the_same_in_a_handler_that_unpickles_the_definition(tmp_path):
    (tmp_path / "orchestrator.toml").touch()
    project, options, table = Project.load(tmp_path), LoadOptions("a.csv"), OutputTable("db", "t")
    definition = Definition("p", ProcessKind.LOAD, options=options, output_table=table)
    unpickled = pickle.loads(pickle.dumps(definition))
    changed = definition._replace(options=LoadOptions("a.csv", on_change="append"))
    expected, *actual = (compute_code_digest(project, d) for d in (definition, unpickled, changed))
    assert [digest == expected for digest in actual] == [True, False]
