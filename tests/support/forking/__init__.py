"""Runs commands in processes that have already imported the orchestrator.

Imports dominate the CPU time of a short command, followed by the page faults of a fork and the
compilation of SQL. So a common foreground command runs in a reused process (`reused_process.py`),
and any other command is forked from a preloaded one (`server.py`).

Either way, a command has its own working directory, environment, streams and exit code. Unlike the
installed program, it cannot detect a missing import, shares its hash seed with other commands, and
has the fork server's command line in `ps` and psutil. A command in the reused process also shares
its pid with other commands. Mark a test `installed` if it depends on any of these.
"""
