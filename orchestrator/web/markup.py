"""Template filters that produce markup. Each escapes the text that it is given."""

import re
from collections.abc import Iterator, Sequence

from markupsafe import Markup, escape

_CELL_PATTERN = re.compile(r"<t([rd])\b")
#: A command in backticks or at the end of a line, or an option.
_COMMAND_PATTERN = re.compile(r"`([^`\n]+)`|((?<=: )orchestrator [^\n`]+|(?<![\w-])--[a-z][a-z-]+)")
#: The first alternative skips a quoted name, such as 'load batch 2'.
_BATCH_PATTERN = re.compile(r"(?<!\w)'[^'\n]*'|\b[Bb]atch (\d+)")
_BATCH_OPTION_PATTERN = re.compile(r"--batch (\d+)")
#: By command: the path of its page beneath the batch's, and the text of a link to it.
_BATCH_LINKS = {
    "restart": ("/restart", "Restart"),
    "stop": ("/stop", "Stop"),
    "status": ("", "the batch's page"),
    "events": ("/events", "Events"),
    "rewind": ("", "Rewind"),
    "skip": ("", "Skip"),
}
#: The form field that does what each option does.
_FIELD_LABELS = {
    "--abandon": "Start even if the last batch has unresolved work",
    "--force": "I confirm that the lost execution has ended",
    "--full-refresh": "Full refresh",
    "--select": "Selectors",
    "--exclude": "Exclusions",
    "--param": "Parameters",
}


def label_cells(rows_html: Markup, headings: Sequence[str]) -> Markup:
    """Give each cell in `rows_html` its column's heading, which a narrow screen shows beside it."""
    labels: Iterator[str] = iter(())

    def add_label(match: re.Match[str]) -> str:
        nonlocal labels
        if match[1] == "r":
            labels = (heading.lstrip(">") for heading in headings)
            return match[0]
        return f'<td data-label="{escape(next(labels, ""))}"'

    return Markup(_CELL_PATTERN.sub(add_label, rows_html))


def link_commands(message: str, batch_id: int | None = None) -> Markup:
    """Return `message` with the dashboard's links and field names in place of commands and options.

    A link is for the batch that the command names, or else for the only batch that `message` names,
    or else for `batch_id`.
    """
    named_ids = set(filter(None, _BATCH_PATTERN.findall(message)))
    default_id = named_ids.pop() if len(named_ids) == 1 else batch_id
    parts, position = [], 0
    for match in _COMMAND_PATTERN.finditer(message):
        parts.append(escape(message[position : match.start()]))
        text, position = match[1] or match[2], match.end()
        words = text.removeprefix("orchestrator ").split()
        named_batch = _BATCH_OPTION_PATTERN.search(text)
        linked_id = named_batch[1] if named_batch else default_id
        if text in _FIELD_LABELS:
            parts.append(Markup("“{}”").format(_FIELD_LABELS[text]))
        elif words and words[0] in _BATCH_LINKS and linked_id:
            parts.append(
                Markup('<a href="/batches/{}{}">{}</a>').format(linked_id, *_BATCH_LINKS[words[0]])
            )
        else:
            parts.append(Markup("<code>{}</code>").format(text))
    return Markup().join([*parts, escape(message[position:])])
