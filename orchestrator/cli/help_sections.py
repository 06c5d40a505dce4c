"""Groups the commands by task in `--help`."""

from typing import Any

from typer.core import TyperGroup

COMMANDS_BY_TASK = {
    "Start a project": ("init", "demo", "import", "discover"),
    "Define processes": ("validate", "configure", "graph", "lineage", "plan", "targets"),
    "Run batches": ("submit-batch", "backfill", "stop"),
    "Monitor batches": (
        *("status", "why", "logs", "events", "executions", "activity", "report"),
        *("freshness", "schedules", "alerts"),
    ),
    "Recover from a failure": ("restart", "rewind", "skip", "watermark"),
    "Run services": ("serve", "coordinator", "worker", "flower", "workers", "health"),
    "Log from a process": ("log-event", "log-property", "install-logging"),
    "Administer": ("doctor", "property", "upgrade", "adopt-store"),
    "Set up a shell or an editor": ("completion", "xml-schema"),
}


class TaskGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(map(len, self.commands))
        summary_width = formatter.width - name_width - 4
        for task, names in COMMANDS_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl(
                    (name.ljust(name_width), self.commands[name].get_short_help_str(summary_width))
                    for name in names
                )
