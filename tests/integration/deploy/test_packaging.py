"""The package as users install it, away from the checkout. These tests download dependencies."""

import os
import subprocess
import sys

import pytest

from tests.support.paths import REPOSITORY_ROOT

# These run on one xdist worker, because each worker would build its own `venv`.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("packaging")]


def run_command(*arguments, cwd):
    # These variables could make a command use the checkout or its repository.
    excluded_prefixes = ("ORCHESTRATOR", "PYTHONPATH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    result = subprocess.run(
        arguments,
        cwd=cwd,
        env={k: v for k, v in os.environ.items() if not k.startswith(excluded_prefixes)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(directory):
    run_command(
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--outdir",
        directory,
        REPOSITORY_ROOT,
        cwd=directory,
    )
    return next(directory.glob("*.whl"))


def create_git_repository(directory):
    """Create a Git repository in `directory`, and return its `git+file:` URL.

    Its only commit contains this checkout's working tree, including uncommitted changes.
    """
    repository = directory / "source.git"
    run_command("git", "init", "--bare", repository, cwd=directory)
    git = ["git", "--git-dir", repository, "--work-tree", REPOSITORY_ROOT]
    for setting in ("user.name=Test", "user.email=test@example.com", "commit.gpgSign=false"):
        git += ["-c", setting]
    run_command(*git, "add", "--all", cwd=REPOSITORY_ROOT)
    run_command(*git, "commit", "--no-verify", "--message", "The working tree", cwd=REPOSITORY_ROOT)
    return f"git+{repository.as_uri()}"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Return a shared virtual environment, so that the dependencies are installed only once."""
    directory = tmp_path_factory.mktemp("venv")
    run_command(sys.executable, "-m", "venv", directory, cwd=directory)
    return directory


@pytest.mark.parametrize(
    "build_source", [build_wheel, create_git_repository], ids=["wheel", "git_url"]
)
def test_the_demo_works_after_installation(build_source, venv, tmp_path):
    pip, orchestrator = venv / "bin/pip", venv / "bin/orchestrator"
    run_command(pip, "uninstall", "--yes", "sprockit-orchestrator", cwd=tmp_path)
    assert not orchestrator.exists()
    run_command(pip, "install", "--no-compile", build_source(tmp_path), cwd=tmp_path)

    output = run_command(orchestrator, "demo", cwd=tmp_path)

    assert "ended Done" in output
    assert (tmp_path / "orchestrator-demo/report.txt").read_text() in output
    (web_directory,) = venv.glob("lib/*/site-packages/orchestrator/web")
    for directory in ("templates", "static"):
        source_directory = REPOSITORY_ROOT / "orchestrator/web" / directory
        assert {f.name for f in (web_directory / directory).iterdir()} == {
            f.name for f in source_directory.iterdir()
        }
