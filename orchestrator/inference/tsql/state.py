"""The T-SQL parser's state, which its modules share."""

from orchestrator.inference.parsing.nodes import SyntaxNode
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.summary import NameParts, Summary


class TsqlParserBase(SqlParser):
    def __init__(self, source: str, first_line: int = 1) -> None:
        super().__init__(source, first_line)
        #: The source is a string that another text executes.
        self.is_nested = False
        #: The current batch has a GOTO, so its statements may run in any order.
        self.has_goto = False
        #: The body of each `#name` procedure that was created since the last USE.
        self.temporary_procedures: dict[str, Summary] = {}
        #: The variables whose strings the current batch has parsed since the last USE, each with
        #: the database in which it ran.
        self.executed_variables: set[tuple[str, NameParts]] = set()

    def summarize_string(self, text: str, string_node: SyntaxNode) -> Summary:
        """Return the summary of `text`, which is the SQL in the literal `string_node`."""
        parser = self.create_nested_parser(text, string_node)
        parser.is_nested = True
        return parser.build_summary()
