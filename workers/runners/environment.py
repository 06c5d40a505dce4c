"""The environment variables with which users' programs start."""

import os
import sysconfig

from orchestrator.config.access import FLOWER_LOGIN_VARIABLE, READ_TOKEN_VARIABLE, TOKEN_VARIABLE
from orchestrator.config.project import PROCESS_PROJECT_VARIABLE, Project
from orchestrator.config.secrets import find_url_secrets, is_secret_variable
from orchestrator.config.variables import VARIABLE_PATTERN
from orchestrator.log_client import ADDRESS_VARIABLE
from orchestrator.system.identity import get_program_name
from orchestrator.system.process_marker import HANDLER_VARIABLE

PARAMETER_PREFIX = "SPROCKIT_PARAM_"
_LOGIN_VARIABLES = (TOKEN_VARIABLE, READ_TOKEN_VARIABLE, FLOWER_LOGIN_VARIABLE)
_URL_VARIABLES = ("ORCHESTRATOR_STORE", "ORCHESTRATOR_BROKER")
#: Database clients read these themselves, so a process can use one without naming it.
_CLIENT_VARIABLES = {"PGPASSWORD", "SQLCMDPASSWORD"}


def build_base_environment(project: Project, log_address: str) -> dict[str, str]:
    """Return the handler's environment, without the credentials of the services."""
    service_variables = get_service_variables(project)
    withheld_names = {*service_variables, *_LOGIN_VARIABLES}
    environment = {
        name: value
        for name, value in os.environ.items()
        # A nested batch must not inherit the parameters of the process that started it.
        if not (name.startswith(PARAMETER_PREFIX) or name in withheld_names)
    }
    # This unset reference makes a nested `orchestrator` fail, instead of opening another store.
    for name in service_variables.keys() & _URL_VARIABLES:
        environment[name] = f"${{{name}_WITHHELD_FROM_PROCESSES}}"
    # So that `orchestrator` is found even when its virtual environment is not active.
    path = (environment.get("PATH", os.defpath), sysconfig.get_path("scripts"))
    return {
        **environment,
        "PATH": os.pathsep.join(path),
        "PWD": str(project.root),
        PROCESS_PROJECT_VARIABLE: str(project.root),
        ADDRESS_VARIABLE: log_address,
        HANDLER_VARIABLE: get_program_name(),
    }


def get_service_variables(project: Project) -> dict[str, str]:
    """Return the environment variables with credentials for the store, broker or alert receivers.

    Variables that processes also need, such as those in a connection or a parameter, are excluded.
    """
    names = {name for name in _URL_VARIABLES if _has_literal_password(os.environ.get(name, ""))}
    for template in (project.store, project.broker or "", *project.alerts):
        passwords = find_url_secrets(template)
        for name in VARIABLE_PATTERN.findall(template):
            value = os.environ.get(name, "")
            # A webhook's secret can be anywhere in its URL.
            is_webhook_secret = template in project.alerts and is_secret_variable(name)
            if value in passwords or _has_literal_password(value) or is_webhook_secret:
                names.add(name)
    process_settings = (
        *project.connections.values(),
        *(value for _, value in project.all_parameters),
    )
    names -= {*_CLIENT_VARIABLES, *VARIABLE_PATTERN.findall(" ".join(process_settings))}
    return {name: os.environ[name] for name in names if name in os.environ}


def _has_literal_password(url: str) -> bool:
    return bool(find_url_secrets(VARIABLE_PATTERN.sub("", url)))
