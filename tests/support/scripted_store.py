"""Rules that make a `ScriptedServer` respond as a database that holds a store."""

from orchestrator.config.project import Project
from orchestrator.store.store import Store
from tests.support.tds.tokens import encode_result


def add_store_rules(server):
    """Add the rules of a store without row versioning. Other queries return no rows."""
    server.add_rule(r"^SELECT|\bOUTPUT\b", encode_result(["value"]))
    server.add_rule(r"'ProductVersion'", encode_result(["version"], ["16.0.1000.6"]))
    server.add_rule(r"schema_name\(\)", encode_result(["name"], ["dbo"]))
    server.add_rule(r"'EngineEdition'", encode_result(["edition", "version"], [3, 15]))
    set_row_versioning(server)
    set_permissions(server, can_view=True, can_kill=True)


def set_row_versioning(server, *, is_read_committed_snapshot=False, allows_snapshot=False):
    row = [int(is_read_committed_snapshot), int(allows_snapshot)]
    server.add_rule("snapshot_isolation_state", encode_result(["is_on", "state"], row))


def set_permissions(server, *, can_view, can_kill):
    row = [int(can_view), int(can_kill)]
    server.add_rule("HAS_PERMS_BY_NAME.*'VIEW ", encode_result(["view", "kill"], row))


def build_response_sequence_step(*responses):
    """Return a step that sends the next of `responses` on each call, and then repeats the last."""
    remaining = list(responses)
    return lambda session: remaining.pop(0) if len(remaining) > 1 else remaining[0]


def create_store(server, root, **settings):
    return Store(Project(root, store=server.build_url(), **settings))
