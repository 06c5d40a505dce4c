"""Programs that leave their process group and overwrite their environment."""

import os
import signal
import sys
from contextlib import suppress

import pytest

from tests.support.process_xml import build_command, build_parameters, build_process, build_python
from tests.support.project import is_alive

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The marker needs prlimit")

# Assigning to $0 overwrites the memory that holds the arguments and the environment.
DAEMON = """
use POSIX; exit if fork; setsid; exit if fork; close STDOUT; close STDERR;
my $name = $ARGV[0]; $0 = "daemon" . " " x 100000;
open my $file, ">", "pid-$name"; print $file $$; close $file; sleep 120;
"""
MODULE = """
import os, subprocess, time

def start(name, seconds: float):
    subprocess.run(["perl", "daemon.pl", name], check=True)
    while not os.path.exists(f"pid-{name}"):
        time.sleep(0.01)
    time.sleep(seconds)
"""


@pytest.fixture
def daemon_project(local):
    local.write_file("daemon.pl", DAEMON)
    local.write_file("daemons.py", MODULE)
    yield local
    for path in local.root.glob("pid-*"):
        with suppress(ProcessLookupError):
            os.kill(int(path.read_text()), signal.SIGKILL)


def test_a_timeout_terminates_the_daemon_of_a_command(daemon_project):
    daemon_project.configure(
        build_process("a", build_command("perl daemon.pl a; sleep 60"), timeout=1)
    )

    daemon_project.run("submit-batch", exit_code=1)

    assert not is_alive(daemon_project.get_pid("a"))


def test_a_timeout_does_not_terminate_the_daemon_of_an_earlier_function(daemon_project):
    daemon_project.configure(
        build_process("a", build_python("daemons:start") + build_parameters(name="a", seconds=0)),
        build_process(
            "b",
            build_python("daemons:start") + build_parameters(name="b", seconds=60),
            after=["a"],
            timeout=1,
        ),
    )

    daemon_project.run("submit-batch", exit_code=1)

    assert (is_alive(daemon_project.get_pid("a")), is_alive(daemon_project.get_pid("b"))) == (
        True,
        False,
    )
