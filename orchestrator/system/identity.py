"""The names of this machine, its user and the programs that run on it."""

import getpass
import os
from functools import cache


def get_host_name() -> str:
    return os.uname().nodename


@cache
def get_user_name() -> str:
    """Return `USER@HOST`."""
    try:
        user = getpass.getuser()
    except KeyError, OSError:
        # Containers often run under a user id that has no name.
        user = f"uid {os.getuid()}"
    return f"{user}@{get_host_name()}"


def get_program_name(pid: int | None = None) -> str:
    """Return `USER@HOST:PID` for process `pid`, which defaults to this process."""
    return f"{get_user_name()}:{pid or os.getpid()}"


def get_parent_program_name() -> str:
    return get_program_name(os.getppid())


def is_owned_by_current_user(file_status: os.stat_result) -> bool:
    return file_status.st_uid == os.geteuid()
