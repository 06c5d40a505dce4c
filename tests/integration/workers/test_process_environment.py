"""Processes do not inherit the credentials of the store, the broker or the dashboard."""

import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_command, build_process, build_python
from tests.support.project import ProjectFixture
from tests.support.receivers import WebhookServer

DUMP = "import os, orchestrator\ndef run():\n    os.system('env > python.env')\n"


def create_store_url(postgresql):
    """Return the URL of a new store, with `{}` in place of the password."""
    name = postgresql.create_database()
    with postgresql.connect(name) as connection:
        connection.execute(f"CREATE ROLE {name} SUPERUSER LOGIN PASSWORD 'hush-store'")
    return postgresql.build_url(name, f"{name}:{{}}")


@pytest.fixture(scope="module")
def service_credentials(tmp_path_factory, postgresql):
    """The environments and events of a command and a function, with every credential set."""
    recording = SimpleNamespace()
    root = tmp_path_factory.mktemp("project")
    store_url = create_store_url(postgresql).format("${STORE_PASSWORD}")
    with closing(WebhookServer()) as webhook, closing(ProjectFixture(root, store_url)) as project:
        project.environment |= {
            "STORE_PASSWORD": "hush-store",
            "ORCHESTRATOR_TOKEN": "hush-token",
            "ORCHESTRATOR_FLOWER_LOGIN": "ops:hush-flower",
            "HOOK_URL": f"{webhook.url}/hush",
            "MAIL_PASSWORD": "shared",
        }
        project.write_settings(
            '[alerts]\nurls = ["${HOOK_URL}", "json://etl:${MAIL_PASSWORD}@127.0.0.1:1"]\n'
            '[parameters]\nmail = "${MAIL_PASSWORD}"\n'
        )
        project.write_file("dump.py", f"{DUMP}    orchestrator.log_event('from Python')\n")
        project.configure(
            build_process(
                "shell", build_command("env > shell.env; orchestrator log-event 'from the shell'")
            ),
            build_process("python", build_python("dump:run")),
        )

        project.run("submit-batch")

        recording.environments = [(root / name).read_text() for name in ("shell.env", "python.env")]
        recording.events = project.run("events").stdout
    return recording


@pytest.mark.xdist_group("service_credentials")
def test_service_credentials_are_withheld(service_credentials):
    for environment in service_credentials.environments:
        assert "hush" not in environment


@pytest.mark.xdist_group("service_credentials")
def test_a_credential_that_a_parameter_also_uses_is_inherited(service_credentials):
    for environment in service_credentials.environments:
        assert "MAIL_PASSWORD=shared" in environment


@pytest.mark.xdist_group("service_credentials")
def test_processes_log_without_the_service_credentials(service_credentials):
    assert "from Python" in service_credentials.events
    assert "from the shell" in service_credentials.events


@pytest.fixture(scope="module")
def worker_credentials(tmp_path_factory, postgresql, redis_server):
    """A function that runs `orchestrator status` on a worker whose URLs contain passwords."""
    recording = SimpleNamespace()
    root = tmp_path_factory.mktemp("project")
    store_url = create_store_url(postgresql).format("hush-store")
    broker_url = redis_server.url.replace("://", "://default:hush-broker@")
    with closing(ProjectFixture(root, store_url, broker_url)) as project:
        project.write_file("dump.py", f"{DUMP}    assert os.system('orchestrator status') != 0\n")
        project.write_processes(build_process("python", build_python("dump:run")))
        project.run("configure")
        project.start_workers(1, "--concurrency", 1)

        project.run("submit-batch")

        recording.environment = (root / "python.env").read_text()
        recording.log = project.run("logs", "python").stdout
    return recording


@pytest.mark.xdist_group("worker_credentials")
def test_a_worker_withholds_urls_with_passwords(worker_credentials):
    assert "hush" not in worker_credentials.environment


@pytest.mark.xdist_group("worker_credentials")
def test_a_process_opens_no_other_store_when_the_store_url_is_withheld(worker_credentials):
    assert "WITHHELD_FROM_PROCESSES" in worker_credentials.log


def test_a_command_that_uses_a_service_credential_gets_it(tmp_path, postgresql):
    store_url = create_store_url(postgresql).format("${STORE_PASSWORD}")
    with closing(ProjectFixture(tmp_path, store_url)) as project:
        project.environment["STORE_PASSWORD"] = "hush-store"
        project.write_file("backup.sh", 'echo "$STORE_PASSWORD" > password.txt')
        project.configure(
            build_process("backup", build_command("sh backup.sh")),
            build_process("nested", build_command("orchestrator status")),
        )

        project.run("submit-batch")

        assert (project.root / "password.txt").read_text() == "hush-store\n"


@pytest.fixture(scope="module")
def indirect_credentials(tmp_path_factory, postgresql):
    """Three commands that need the store password indirectly, and one that only logs."""
    recording = SimpleNamespace()
    root = tmp_path_factory.mktemp("project")
    store_url = create_store_url(postgresql).format("${STORE_PASSWORD}")
    with closing(ProjectFixture(root, store_url)) as project:
        project.environment["STORE_PASSWORD"] = "hush-store"
        project.write_file("read.py", "import os\nassert os.environ['STORE_PASSWORD']")
        project.write_file(
            "log.py", "import os\nfrom orchestrator import log_event\nos.system('env >env')"
        )
        project.configure(
            build_process("wrapped", build_command("TZ=UTC timeout 100 orchestrator status")),
            build_process("module", build_command(f"{sys.executable} -m orchestrator status")),
            build_process("script", build_command(f"{sys.executable} read.py")),
            build_process(
                "logging",
                build_command(f"echo orchestrator job orchestrator -; {sys.executable} log.py"),
            ),
        )

        recording.batch = project.run("submit-batch", exit_code=None)

        recording.logging_environment = (root / "env").read_text()
    return recording


@pytest.mark.xdist_group("indirect_credentials")
def test_a_credential_reaches_commands_that_use_it_indirectly(indirect_credentials):
    assert indirect_credentials.batch.exit_code == 0, indirect_credentials.batch.output


@pytest.mark.xdist_group("indirect_credentials")
def test_a_command_that_only_mentions_or_imports_orchestrator_gets_no_credential(
    indirect_credentials,
):
    assert "hush" not in indirect_credentials.logging_environment


def test_variables_from_dotenv_are_masked_and_withheld(local):
    local.write_file(
        ".env",
        "ORCHESTRATOR_TOKEN=hush-token\nHOOK_PASSWORD=hush-hook\nAPI_PASSWORD='api pass #1'\n",
    )
    local.write_settings('alerts.urls = ["json://etl:${HOOK_PASSWORD}@127.0.0.1:1"]')
    local.write_file(
        "dump.py",
        "import os\nfrom orchestrator.config.project import Project\n"
        "def run():\n    Project.find()\n    os.system('env | tee python.env')\n",
    )
    local.configure(build_process("python", build_python("dump:run")))

    local.run("submit-batch")

    environment = (local.root / "python.env").read_text()
    assert "API_PASSWORD=api pass #1\n" in environment
    assert "hush" not in environment
    assert "API_PASSWORD=***" in local.run("logs", "python").stdout
