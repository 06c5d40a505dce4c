"""Finds routines by name, and the session state that a statement uses through them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, KeysView, Sequence
from functools import cache
from typing import NamedTuple

from orchestrator.databases.sqlserver.syntax import SYNTAX as TSQL_SYNTAX
from orchestrator.importer.sql.dialect import ImportDialect
from orchestrator.importer.sql.statements import Routine, SerialStatement
from orchestrator.inference import DefaultDatabase
from orchestrator.inference.summary import NameParts
from orchestrator.model.names import split_name

_WORD = re.compile(r"[\w#]+")

#: Returns None if the definition is encrypted or hidden.
type RoutineLoader = Callable[[], Routine | None]


class _TextFacts(NamedTuple):
    code: str
    words: frozenset[str]
    created_names: frozenset[str]
    called_names: frozenset[str]
    call_count: int
    lasting_state: str | None
    is_dynamic: bool
    is_nontransactional: bool


class SessionUse(NamedTuple):
    """The session state that one statement uses, directly or in routines and triggers."""

    facts: Sequence[_TextFacts]
    #: The procedures whose definitions are not available.
    unknown_names: frozenset[str]

    @property
    def code(self) -> str:
        """The statement in lower case, without comments, with a space between its tokens."""
        return self.facts[0].code

    @property
    def created_names(self) -> set[str]:
        return {name for facts in self.facts for name in facts.created_names}

    @property
    def lasting_state(self) -> str | None:
        return next((facts.lasting_state for facts in self.facts if facts.lasting_state), None)

    @property
    def is_opaque(self) -> bool:
        """Whether the statement may use an object that no available text names."""
        return bool(self.unknown_names) or any(facts.is_dynamic for facts in self.facts)

    @property
    def is_nontransactional(self) -> bool:
        return bool(self.unknown_names) or any(facts.is_nontransactional for facts in self.facts)

    @property
    def may_have_outputs(self) -> bool:
        words = (facts.words for facts in self.facts[1:])
        return bool(self.unknown_names) or any("out" in w or "inout" in w for w in words)

    def find_words(self, words: KeysView[str]) -> set[str]:
        return {word for facts in self.facts for word in words & facts.words}


class RoutineIndex:
    """The routines of one database. A routine that is added later replaces one of the same name."""

    def __init__(self, dialect: ImportDialect, default_database: DefaultDatabase) -> None:
        self.search_path = tuple(map(str.lower, default_database.search_path))
        self.database = (default_database.database or "").lower()
        self._dialect = dialect
        self._loaders: defaultdict[tuple[str, str], list[RoutineLoader]] = defaultdict(list)
        #: By the word with which SQL can run them: a routine's name, or a trigger's table.
        #: Then by schema, which is empty for a trigger and for a name that has no schema.
        self._loaders_by_word: defaultdict[str, dict[str, list[RoutineLoader]]] = defaultdict(dict)
        self._get_facts = cache(self._find_facts)

    def add_loaders(self, name: NameParts, loaders: Iterable[RoutineLoader], table: str) -> None:
        """Add all the overloads of `name`. `table` is empty except for a trigger."""
        cached_loaders: list[RoutineLoader] = [cache(loader) for loader in loaders]
        schema = name[-2] if len(name) > 1 else "".join(self.search_path[:1])
        self._loaders[schema.lower(), name[-1].lower()] = cached_loaders
        loaders_by_schema = self._loaders_by_word[_get_last_word(table or name[-1])]
        schema_word = "" if table else _get_last_word("".join(name[-2:-1]))
        loaders_by_schema.setdefault(schema_word, []).extend(cached_loaders)

    def add_routines(self, routines: Iterable[Routine]) -> None:
        overloads: defaultdict[tuple[NameParts, str], list[RoutineLoader]] = defaultdict(list)
        for routine in routines:
            overloads[routine.name, routine.table].append(routine._replace)
        for (name, table), loaders in overloads.items():
            self.add_loaders(name, loaders, table)

    def list_overloads(self, name: NameParts) -> list[Routine | None]:
        *qualifiers, last_part = map(str.lower, name)
        if qualifiers[:-1] not in ([], [self.database]):
            return []
        for schema in list(filter(None, qualifiers[-1:])) or self.search_path:
            if loaders := self._loaders.get((schema, last_part)):
                return [load() for load in loaders]
        return []

    def count_calls(self, routine: Routine) -> int:
        """Return an estimate of the number of call statements in `routine`."""
        return self._get_facts(routine.definition, is_routine=True).call_count

    def get_words(self, routine: Routine) -> frozenset[str]:
        return self._get_facts(routine.definition, is_routine=True).words

    def is_default_database(self, setting: SerialStatement) -> bool:
        """Return whether `setting` is a USE of the connection's own database."""
        return setting.setting_key == "USE" and get_database_name(setting).lower() == self.database

    def get_session_use(self, statement: SerialStatement) -> SessionUse:
        if statement.routine:
            # Creating a routine does not run it, but may need the temporary tables that it names.
            words = self.get_words(statement.routine)
            facts = self._get_facts("", is_routine=False)._replace(words=words)
            if _is_temporary(name := statement.routine.name):
                facts = facts._replace(created_names=frozenset({_get_last_word(name[-1])}))
            return SessionUse([facts], frozenset())
        all_facts = [self._get_facts(statement.text, is_routine=False)]
        visited_loaders: set[RoutineLoader] = set()
        unknown_names: set[str] = set()
        for facts in all_facts:
            unknown_names |= {n for n in facts.called_names if n not in self._loaders_by_word}
            for word in self._loaders_by_word.keys() & facts.words:
                for load in self._list_loaders(word, facts.code):
                    if load in visited_loaders:
                        continue
                    visited_loaders.add(load)
                    if routine := load():
                        all_facts.append(self._get_facts(routine.definition, is_routine=True))
                    else:
                        unknown_names.add(word)
        return SessionUse(all_facts, frozenset(unknown_names))

    def _list_loaders(self, word: str, code: str) -> list[RoutineLoader]:
        """Return the loaders of the routines that `word` can run where `code` has that word."""
        loaders_by_schema = self._loaders_by_word[word]
        schemas = set(loaders_by_schema)
        if len(schemas) > 1:
            pattern = rf'(?<![\w#])(?:([\w#]+)[\]"]?\s*\.\s*[\["]?)?{re.escape(word)}(?![\w#])'
            qualifiers = set(re.findall(pattern, code))
            if qualifiers <= schemas - {""}:
                schemas &= qualifiers | {""}
        return [load for schema in sorted(schemas) for load in loaders_by_schema[schema]]

    def _find_facts(self, text: str, *, is_routine: bool) -> _TextFacts:
        patterns = self._dialect.patterns
        code = " ".join(token.text for token in self._dialect.syntax.iterate_tokens(text)).lower()
        creation = patterns.routine_creation if is_routine else patterns.creation
        state = patterns.lasting_state.search(code)
        calls = list(patterns.call.finditer(code))
        return _TextFacts(
            code,
            frozenset(_WORD.findall(code)),
            frozenset(_get_last_word(m[m.lastindex or 0]) for m in creation.finditer(code)),
            frozenset(_get_last_word(call[1]) for call in calls if call[1]),
            len(calls),
            state[state.lastindex or 0] if state else None,
            bool(patterns.dynamic_sql.search(code)),
            bool(patterns.nontransactional_sql.search(code)),
        )


def get_database_name(use: SerialStatement) -> str:
    return split_name(list(TSQL_SYNTAX.iterate_tokens(use.text))[-1].text)[-1]


def list_names(text: str) -> list[str]:
    """Return the word that identifies each of the comma-separated names in `text`."""
    return list(map(_get_last_word, text.split(",")))


def _is_temporary(routine_name: NameParts) -> bool:
    return routine_name[-1].startswith("#") or routine_name[-2:-1] == ("pg_temp",)


def _get_last_word(name: str) -> str:
    return "".join(_WORD.findall(name.lower())[-1:])
