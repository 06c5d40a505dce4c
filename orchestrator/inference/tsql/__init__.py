"""Parses T-SQL scripts and modules."""

from collections.abc import Iterator

from orchestrator.databases.catalog import ObjectKind
from orchestrator.databases.script import Token, split_at_go
from orchestrator.databases.sqlserver.syntax import SYNTAX
from orchestrator.inference.parsing.nodes import Nodes, SyntaxNode, build_tree, split_words
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag, Summary
from orchestrator.inference.tsql import batches, clauses, constructs, tokens
from orchestrator.inference.tsql.state import TsqlParserBase

_FULL_TEXT = split_words(
    """CONTAINSTABLE FREETEXTTABLE SEMANTICKEYPHRASETABLE SEMANTICSIMILARITYTABLE
    SEMANTICSIMILARITYDETAILSTABLE"""
)
_TABLE_FUNCTIONS = split_words(
    """OPENJSON OPENXML OPENROWSET OPENQUERY STRING_SPLIT GENERATE_SERIES REGEXP_MATCHES
    REGEXP_SPLIT_TO_TABLE FN_BUILTIN_PERMISSIONS FN_DBLOG FN_HELPCOLLATIONS FN_LISTEXTENDEDPROPERTY
    FN_MY_PERMISSIONS FN_TRACE_GETINFO FN_TRACE_GETTABLE FN_VIRTUALFILESTATS"""
)
#: Methods of the xml, hierarchyid and spatial types, whose calls look like `schema.function()`.
_METHODS = split_words(
    """value query exist nodes modify write tostring getancestor getdescendant getlevel
    isdescendantof getreparentedvalue makevalid reduce astextzm asgml asbinaryzm
    bufferwithtolerance envelopecenter envelopeangle reorientobject shortestlineto"""
)


class TsqlParser(TsqlParserBase):
    syntax = SYNTAX
    sqlglot_dialect = "tsql"
    writes_through_aliases = True

    def parse_script(self) -> None:
        # `GO 3` yields the same batch three times, so deduplicate by offset.
        batches_by_offset = {batch.start: batch for batch in split_at_go(self.source, self.syntax)}
        for batch in batches_by_offset.values():
            nodes = build_tree(tokens.normalize_tokens(batch.tokens), folds_case=False)
            batches.parse_batch(self, nodes)

    def iterate_tokens(self) -> Iterator[Token]:
        return tokens.normalize_tokens(super().iterate_tokens())

    def scan_special_constructs(self, nodes: Nodes) -> None:
        constructs.scan_special_constructs(self, nodes)

    def has_returning_clause(self, nodes: Nodes) -> bool:
        return clauses.has_output_clause(nodes)

    def normalize_clauses(self, nodes: Nodes) -> list[SyntaxNode]:
        return clauses.normalize_clauses(self, nodes)

    def record_function_call(self, name: NameParts, arguments: Nodes, *, is_table: bool) -> None:
        unqualified_name = name[0].upper() if len(name) == 1 else ""
        if unqualified_name in _FULL_TEXT and arguments and arguments[0].parts:
            self.add_step(SqlAction.READ, arguments[0].parts)
        elif unqualified_name == "CHANGETABLE" and len(arguments) > 1 and arguments[1].parts:
            self.add_step(SqlAction.READ, arguments[1].parts)
        elif (
            name[0].startswith("@")
            or tokens.PARTITION_FUNCTION_PREFIX in name
            or unqualified_name in _TABLE_FUNCTIONS
            or clauses.is_hint_list(arguments)
        ):
            return
        # A user's scalar function cannot be called without its schema.
        elif is_table or not unqualified_name:
            is_spatial = name[-1].startswith("ST") and name[-1][2:3].isupper()
            is_method = not unqualified_name and (name[-1].lower() in _METHODS or is_spatial)
            if not is_method:
                flag = StepFlag.SOURCE if is_table else None
                self.add_step(SqlAction.CALL, name, kind=ObjectKind.FUNCTION, flag=flag)
            elif len(name) == 2:
                self.add_step(
                    SqlAction.CALL, name, kind=ObjectKind.FUNCTION, flag=StepFlag.OPTIONAL
                )

    def is_cte_visible(self, position: int, current_position: int, *, is_recursive: bool) -> bool:
        return position <= current_position

    def is_session_local(self, name: NameParts) -> bool:
        return name[-1].startswith(("@", "#")) and not name[-1].startswith("##")


def summarize_sql(text: str) -> Summary:
    return TsqlParser(text).build_summary()
