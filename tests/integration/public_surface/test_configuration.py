"""Settings keys and XML names, as the errors for unknown ones list them."""

import re

from tests.integration.public_surface.snapshot import assert_matches_snapshot

UNKNOWN_NAME = "zzzzzz"
SETTINGS_TABLES = {
    "": "",
    "retry": "[retry]",
    "alerts": "[alerts]",
    "connections.NAME": "[connections.a]",
    "schedules.NAME": "[schedules.a]",
    "target_groups.NAME": "[target_groups.b]",
    "target_groups.NAME.include": "[[target_groups.b.include]]",
    "target_groups.NAME.exclude": "[[target_groups.b.exclude]]",
}


def parse_valid_names(messages, unknown_name):
    """Return the names listed at the end of the one message that rejects `unknown_name`."""
    (message,) = [message for message in messages if unknown_name in message]
    match = re.search(r": (\w+(?:, \w+)*)\.$", message)
    return sorted(match[1].split(", ")) if match else []


def build_invalid_xml(path):
    """Return XML in which the element at `path` has an unknown attribute and child."""
    *ancestors, tag = path
    xml = f'<{tag} {UNKNOWN_NAME}1="x"><{UNKNOWN_NAME}2/></{tag}>'
    for ancestor in reversed(ancestors):
        attributes = ' name="p"' if ancestor == "Process" else ""
        xml = f"<{ancestor}{attributes}>{xml}</{ancestor}>"
    return xml


def test_settings_keys_are_unchanged(local):
    headers = enumerate(SETTINGS_TABLES.values())
    local.write_file(
        "orchestrator.toml", "".join(f"{h}\n{UNKNOWN_NAME}{i} = 1\n" for i, h in headers)
    )

    messages = local.run("validate", exit_code=2).output.splitlines()

    keys_by_table = {
        table: parse_valid_names(messages, f"{UNKNOWN_NAME}{index}")
        for index, table in enumerate(SETTINGS_TABLES)
    }
    assert_matches_snapshot("settings", keys_by_table)


def test_xml_elements_and_attributes_are_unchanged(local):
    local.write_settings(warehouse="sqlite:///warehouse.db")
    attributes_by_element = {}
    paths = [("Processes",)]
    while paths:
        paths_by_file = {f"{'-'.join(path)}.xml": path for path in paths}
        for file_name, path in paths_by_file.items():
            local.write_file(file_name, build_invalid_xml(path))
        errors = local.run_json("validate", "--offline", *paths_by_file, exit_code=2)["errors"]
        paths = []
        for file_name, path in paths_by_file.items():
            messages = [error["message"] for error in errors if error["file"] == file_name]
            attributes_by_element["/".join(path)] = parse_valid_names(messages, f"{UNKNOWN_NAME}1")
            paths += [(*path, tag) for tag in parse_valid_names(messages, f"{UNKNOWN_NAME}2")]

    assert_matches_snapshot("process_files", attributes_by_element)
