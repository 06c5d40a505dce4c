"""The name-resolution state inside a view or routine body, which depends on the dialect."""

from dataclasses import dataclass

from orchestrator.inference.catalog import ROUTINES, CatalogEntry
from orchestrator.inference.name_resolution import NameResolver
from orchestrator.inference.names import ObjectName, ResolutionContext
from orchestrator.inference.summary import StepFlag


@dataclass
class CallFrame:
    context: ResolutionContext
    #: The object whose body this is, or None for the top-level script.
    owner: ObjectName | None = None
    #: The session's context, if the names in this body were bound when it was created.
    session_context: ResolutionContext | None = None
    #: A search path that the body sets remains in effect for the caller.
    shares_path: bool = False


def build_body_frame(
    entry: CatalogEntry, caller: CallFrame, name_resolver: NameResolver
) -> CallFrame:
    """Return the frame in which the body of `entry` runs when `caller` uses it."""
    name, flag = entry.name, entry.definition.flag
    if name_resolver.catalog.naming.resolves_from_module_schema:
        return CallFrame(
            name_resolver.create_context(name.database)._replace(module_schema=name.schema), name
        )
    session = caller.session_context or caller.context
    if entry.kind in ROUTINES and flag is not StepFlag.BOUND:
        return CallFrame(
            session, name, shares_path=not caller.session_context and flag is not StepFlag.OWN_PATH
        )
    return CallFrame(
        entry.context._replace(sees_temporary=name_resolver.is_temporary(name)), name, session
    )
