"""The Redis keys and messages on which coordinators, workers and Flower must agree."""

import json
import uuid

from sqlalchemy import Connection

from orchestrator.broker.redis_connection import RedisEndpoint
from orchestrator.config.project import SETTINGS_FILE, Project
from orchestrator.databases.store_instance import get_instance_id
from orchestrator.model.batch import BatchRun
from orchestrator.model.errors import InvalidInputError

TASK_NAME = "orchestrator.run"


def get_queue_suffix(connection: Connection) -> str:
    """Return the suffix of each queue's name in Redis, which differs for a copy of the store."""
    return f".{get_instance_id(connection)}"


class Broker:
    """The Redis broker of one installation.

    Keys are prefixed with `installation_id`, so several installations can share a Redis server.
    """

    def __init__(self, project: Project, installation_id: str) -> None:
        if project.broker is None:
            raise InvalidInputError(
                f'No broker is set. Put broker = "redis://HOST:6379/0" in {SETTINGS_FILE}, or set '
                "ORCHESTRATOR_BROKER. Without one, `orchestrator submit-batch` needs no worker."
            )
        self.installation_id = installation_id
        self.server = RedisEndpoint(project.broker, project.root)
        self.key_prefix = f"orchestrator:{installation_id}:"
        #: A handler publishes here when it has finished, only to wake the leader.
        self.wake_channel = f"{self.key_prefix}wake"
        self.redis = self.server.create_client()

    def build_task_message(
        self, queue: str, run: BatchRun, execution_id: int, process_id: int, label: str
    ) -> str:
        """Return the task for `execution_id`, in Celery's protocol 2 and Kombu's Redis envelope.

        A coordinator pushes this itself, since a Kombu producer costs several times as much.
        """
        task_id = str(uuid.uuid4())
        arguments = self.installation_id, run.batch_id, run.run_number, execution_id, process_id
        message = {
            "body": json.dumps((arguments, {}, None)),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {
                "task": TASK_NAME,
                "id": task_id,
                "shadow": label,
                "argsrepr": f"execution {execution_id}, batch {run.batch_id}",
                "ignore_result": True,
            },
            "properties": {
                "delivery_tag": task_id,
                "delivery_info": {"exchange": "", "routing_key": queue},
            },
        }
        return json.dumps(message)
