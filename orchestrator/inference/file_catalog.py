"""A catalog of the objects that a set of scripts creates."""

from collections.abc import Mapping
from functools import partial

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.catalog import KINDS_WITH_CODE, DefinedObject, MemoryCatalog
from orchestrator.inference.name_resolution import NameResolver
from orchestrator.inference.names import DefaultDatabase, ResolutionContext
from orchestrator.inference.summary import SqlAction, StepFlag, Summary, SummaryStep
from orchestrator.inference.summary_cache import SummaryCache

_TABLE_ATTACHED_KINDS = (ObjectKind.TRIGGER, ObjectKind.INDEX)


class FileCatalog(MemoryCatalog):
    def __init__(
        self,
        texts: Mapping[str, str],
        dialect: str,
        summary_cache: SummaryCache,
        default_database: DefaultDatabase | None = None,
    ) -> None:
        """Build the catalog from `texts`, which are keyed by any label, such as a path.

        If this catalog is used with a live catalog, `default_database` must equal the live
        catalog's `default_database`.
        """
        super().__init__(dialect, summary_cache, default_database or DefaultDatabase())
        self._texts = texts
        self._objects_by_label: dict[str, list[DefinedObject]] = {label: [] for label in texts}
        # Steps that are applied last, because a later text may create the objects that they name.
        self._attachments: list[tuple[SummaryStep, ResolutionContext]] = []
        for label, text in texts.items():
            name_resolver = NameResolver(self, self)
            self._add_summary(
                label,
                summary_cache.get_summary(text, dialect),
                name_resolver,
                name_resolver.create_context(),
            )
        name_resolver = NameResolver(self, self)
        for step, context in self._attachments:
            name_resolver.declare_object(step, context)

    def list_objects_by_label(self, label: str) -> list[DefinedObject]:
        """Return the routines and views that the text with `label` creates."""
        return list(dict.fromkeys(self._objects_by_label[label]))

    def _add_summary(
        self,
        label: str,
        summary: Summary,
        name_resolver: NameResolver,
        context: ResolutionContext,
        is_nested: bool = False,
    ) -> None:
        temporary_names = {step.name for step in summary if step.flag is StepFlag.TEMPORARY}
        for step in summary:
            if step.action in (SqlAction.USE, SqlAction.SEARCH_PATH):
                context = name_resolver.switch_context(context, step)
            elif step.action is SqlAction.BATCH:
                self._add_summary(label, step.body, name_resolver, context, is_nested=True)
            elif step.action not in (SqlAction.DEFINE, SqlAction.RENAME, SqlAction.LINK):
                continue
            elif step.action is not SqlAction.DEFINE or step.kind in _TABLE_ATTACHED_KINDS:
                if temporary_names.isdisjoint((step.name, step.target)):
                    self._attachments.append((step, context))
            elif step.flag is not StepFlag.TEMPORARY:
                for entry in name_resolver.declare_object(step, context):
                    entry.load_text = partial(self._texts.__getitem__, label)
                    entry.is_tentative = is_nested or step.flag is StepFlag.TENTATIVE
                    if entry.kind in KINDS_WITH_CODE and not name_resolver.is_temporary(entry.name):
                        self._objects_by_label[label].append(
                            DefinedObject(str(entry.name), entry.kind)
                        )
