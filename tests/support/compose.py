"""Resolves docker-compose.yml with Compose, and runs its services as plain processes."""

import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import yaml

from tests.support.paths import REPOSITORY_ROOT
from tests.support.project import COMMAND
from tests.support.servers import (
    find_free_port,
    find_program,
    kill_process_tree,
    prepare_unprivileged_user,
)
from tests.support.waiting import wait_until


@cache
def _find_compose_command():
    if shutil.which("docker"):
        plugin = ["docker", "compose"]
        if subprocess.run([*plugin, "version"], capture_output=True).returncode == 0:
            return plugin
    return [find_program("docker-compose")]


def run_compose_config(variables, *options):
    """Run `compose config` with `options`, and return the CompletedProcess.

    The environment has only `variables`, PATH and HOME. A developer's .env file is ignored.
    """
    inherited_variables = {
        name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ
    }
    return subprocess.run(
        [*_find_compose_command(), "--env-file", "deploy/empty.env", *options, "config"],
        cwd=REPOSITORY_ROOT,
        env={**inherited_variables, **variables},
        capture_output=True,
        text=True,
    )


def resolve_services(variables, *options):
    result = run_compose_config(variables, *options)
    assert result.returncode == 0, result.stderr

    def unescape_value(value):
        """Return `value` without the doubled $ signs with which Compose prints it."""
        if isinstance(value, dict):
            return {key: unescape_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(unescape_value, value))
        return value.replace("$$", "$") if isinstance(value, str) else value

    return unescape_value(yaml.safe_load(result.stdout)["services"])


class ComposeSimulator:
    """Runs the services on this machine, changing only their host names, ports and paths."""

    def __init__(self, services):
        self.services = services
        self.ports = {port: find_free_port() for port in ("5432", "5555", "6379", "8080")}
        self.processes = {}
        # A server that runs as another user cannot enter pytest's temporary directory.
        self._directory = Path(tempfile.mkdtemp(prefix="orchestrator-compose-"))
        self._directory.chmod(0o755)
        bin_directory = self._directory / "bin"
        bin_directory.mkdir()
        for tool in ("server", "cli"):
            (bin_directory / f"redis-{tool}").symlink_to(
                find_program(f"redis-{tool}", f"valkey-{tool}")
            )
        path_directories = (
            COMMAND.parent,
            bin_directory,
            find_program("initdb").resolve().parent,
            os.defpath,
        )
        self._path = os.pathsep.join(map(str, path_directories))

    def close(self):
        for name, processes in reversed(self.processes.items()):
            for process in processes:
                kill_process_tree(process)
            print(name, self.read_log(name), sep="\n")
        shutil.rmtree(self._directory)

    def start_all_services(self):
        """Start each service once its dependencies are healthy, as Compose does."""
        pending_services = {
            name: service for name, service in self.services.items() if "profiles" not in service
        }
        while pending_services:
            ready_names = [
                n
                for n, s in pending_services.items()
                if not pending_services.keys() & s.get("depends_on", {})
            ]
            for name in ready_names:
                self._start_service(name, pending_services.pop(name))
            for name in ready_names:
                wait_until(lambda name=name: self._is_ready(name), f"{name} to be healthy")

    def stop_service(self, name):
        """Send SIGTERM to the service's main processes, as Docker does. Do not wait."""
        for process in self.processes[name]:
            process.terminate()

    def wait_for_exit(self, name):
        return [process.wait(30) for process in self.processes[name]]

    def is_healthy(self, name, **variables):
        form, *command = self.services[name]["healthcheck"]["test"]
        assert form == "CMD"
        return self.run_command(name, *command, **variables).returncode == 0

    def run_command(self, name, *command, **variables):
        return subprocess.run(
            [self._map_container_value_to_host(name, part) for part in command],
            **self._build_process_options(name, variables),
            capture_output=True,
            text=True,
            timeout=60,
        )

    def read_log(self, name):
        return (self._directory / f"{name}.log").read_text()

    def _is_ready(self, name):
        assert all(process.poll() is None for process in self.processes[name]), self.read_log(name)
        # Each check starts a program, which would slow a service that is still loading.
        return bool(self.read_log(name)) and self.is_healthy(name)

    def _start_service(self, name, service):
        options = self._build_process_options(name, {})
        if name == "postgres":
            options |= self._prepare_postgresql(options["env"])
        command = [self._map_container_value_to_host(name, part) for part in service["command"]]
        with (self._directory / f"{name}.log").open("a") as log:
            self.processes[name] = [
                subprocess.Popen(command, **options, stdout=log, stderr=log, start_new_session=True)
                for _ in range(int(service.get("deploy", {}).get("replicas", 1)))
            ]

    def _build_process_options(self, name, variables):
        declared_variables = self.services[name]["environment"].items()
        environment = {
            key: self._map_container_value_to_host(name, value)
            for key, value in declared_variables
            if value is not None
        }
        return {
            "env": {"PATH": self._path, **environment, **variables},
            "cwd": self._get_mounts(name).get("/project", self._directory),
            "stdin": subprocess.DEVNULL,
        }

    def _get_mounts(self, name):
        volumes = [v for v in self.services[name].get("volumes", ()) if isinstance(v, dict)]
        return {v["target"]: v["source"] for v in volumes if v["type"] == "bind"}

    def _map_container_value_to_host(self, name, text):
        text = re.sub(r"@(postgres|redis):", "@127.0.0.1:", text)
        text = re.sub(r"\b(5432|5555|6379|8080)\b", lambda port: str(self.ports[port[0]]), text)
        # These keep their address, since a non-loopback address makes them require a login.
        requires_login = name in ("flower", "dashboard")
        text = text if requires_login else text.replace("0.0.0.0", "127.0.0.1")
        return self._get_mounts(name).get(text, text)

    def _prepare_postgresql(self, environment):
        """Initialize the cluster as the image's entry point does. Return Popen's user options."""
        directory = self._directory / "postgres"
        directory.mkdir()
        (directory / "password").write_text(environment["POSTGRES_PASSWORD"])
        user = prepare_unprivileged_user(directory, directory / "password")
        environment |= {"PGDATA": str(directory / "data"), "LC_ALL": "C"}
        options = {
            "env": environment,
            "cwd": directory,
            "check": True,
            "stdout": subprocess.DEVNULL,
        }
        login = ["-U", environment["POSTGRES_USER"], "--pwfile=password", "-A", "scram-sha-256"]
        subprocess.run(["initdb", *login, "-E", "UTF8", "--no-sync"], **options, **user)
        create_statement = f"CREATE DATABASE {environment['POSTGRES_DB']}".encode()
        subprocess.run(
            ["postgres", "--single", "-F", "postgres"], input=create_statement, **options, **user
        )
        with (directory / "data/postgresql.conf").open("a") as settings:
            settings.write("unix_socket_directories = ''\n")
        return user
