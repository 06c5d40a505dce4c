"""Tokenizes a SQL script, and splits it into the unaltered statements that a server receives."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

STRING = r"'[^']*(?:''[^']*)*'"
DOUBLE_QUOTED = r'"[^"]*(?:""[^"]*)*"'
BRACKETED = r"\[[^\]]*(?:\]\][^\]]*)*\]"
BACKTICKED = r"`[^`]*`"
DOLLAR_QUOTED = r"(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)"

_REST_OF_LINE = re.compile(r"[ \t]*(?:--[^\r\n]*)?(?:\r\n?|\n|\Z)")
_LINE_BREAK = re.compile(r"[\r\n]")
_WRITE_KEYWORDS = frozenset({"INSERT", "UPDATE", "DELETE", "INTO", "EXEC", "EXECUTE"})
_COMMENT_DELIMITER = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    #: word, placeholder, quoted or symbol
    kind: str
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class SqlTokenizer:
    """A tokenizer for one dialect's quoting and comment rules."""

    def __init__(self, *quote_patterns: str, nested_comments: bool) -> None:
        self._nested_comments = nested_comments
        self._opening_quotes = ("'", '"', "[") if BRACKETED in quote_patterns else ("'", '"')
        # The dialects that nest comments, T-SQL and PostgreSQL, also end one at a carriage return.
        line_comment = r"--[^\r\n]*" if nested_comments else r"--[^\n]*"
        self._pattern = re.compile(
            rf"(?P<comment>{line_comment})|(?P<block>/\*)|(?P<quoted>{'|'.join(quote_patterns)})"
            # The preceding character distinguishes a placeholder from a cast, label or array slice.
            r"|(?P<placeholder>(?<![:\w\])]):[A-Za-z_]\w*)|(?P<word>[\w@#][\w@#$]*)|(?P<symbol>\S)",
            re.DOTALL,
        )

    def is_unclosed(self, token: Token) -> bool:
        """Return whether `token` starts a quote or a comment that the script never closes."""
        return token.text in self._opening_quotes or token.text.startswith("/*")

    def iterate_tokens(self, script: str, position: int = 0) -> Iterator[Token]:
        """Yield the tokens of `script` from the offset `position`, without comments."""
        while match := self._pattern.search(script, position):
            position = match.end()
            if match.lastgroup == "block":
                end = self._find_comment_end(script, position)
                if end is None:
                    # The server then rejects the unterminated comment, so no later statement is
                    # lost.
                    yield Token("quoted", script[match.start() :], match.start())
                    return
                position = end
            elif match.lastgroup != "comment":
                yield Token(str(match.lastgroup), match[0], match.start())

    def _find_comment_end(self, script: str, position: int) -> int | None:
        if not self._nested_comments:
            end = script.find("*/", position)
            return end + 2 if end >= 0 else None
        depth = 1
        for delimiter in _COMMENT_DELIMITER.finditer(script, position):
            depth += 1 if delimiter[0] == "/*" else -1
            if not depth:
                return delimiter.end()
        return None


class CopyFile(NamedTuple):
    """A file on the worker, which a statement reads or writes through its connection."""

    path: str
    is_input: bool
    #: The file is in gzip format.
    is_compressed: bool = False


class Statement(NamedTuple):
    """The SQL that is sent to the server in one request."""

    text: str
    #: The line of the script on which it starts.
    line: int
    #: Its unquoted words, in upper case.
    words: tuple[str, ...] = ()
    #: Each `:name`, with its offset in `text`.
    placeholders: tuple[Token, ...] = ()
    #: The lines of the script that a COPY ... FROM STDIN loads.
    copy_rows: str | None = None
    copy_file: CopyFile | None = None

    @property
    def is_client_copy(self) -> bool:
        return self.copy_rows is not None or self.copy_file is not None

    def resolve_file(self, directory: Path) -> Statement:
        """Return the statement with any relative path in `copy_file` joined to `directory`."""
        if (file := self.copy_file) is None:
            return self
        return self._replace(copy_file=file._replace(path=str(directory / file.path)))

    @property
    def is_view_definition(self) -> bool:
        is_replacing = self.words[1:2] == ("OR",)
        return self.words[:1] + self.words[3 if is_replacing else 1 :][:1] == ("CREATE", "VIEW")

    @property
    def is_plain_query(self) -> bool:
        """Whether the statement is a query that has no clause which changes data."""
        is_query = self.words[:1] in (("SELECT",), ("WITH",), ("VALUES",), ("TABLE",))
        return is_query and _WRITE_KEYWORDS.isdisjoint(self.words)

    def convert_placeholders_to_markers(
        self,
        known_names: Container[str],
        format_marker: Callable[[int], str],
        escape: Callable[[str], str] = str,
    ) -> tuple[str, list[str]]:
        """Replace each `:name` in `known_names` with a marker, and return (SQL, names).

        `format_marker` receives the marker's 1-based number. The returned parameter names are
        in lower case and in marker order.
        """
        tokens = [token for token in self.placeholders if token.text[1:] in known_names]
        markers = {token: format_marker(number) for number, token in enumerate(tokens, 1)}
        return self.replace_placeholders(markers, escape), [t.text[1:].lower() for t in tokens]

    def replace_placeholders(
        self, markers: Mapping[Token, str], escape: Callable[[str], str] = str
    ) -> str:
        """Return the text with each placeholder in `markers` replaced by its marker.

        `escape` is applied to the rest of the text, unless `markers` is empty.
        """
        parts, position = [], 0
        for token in self.placeholders:
            if token in markers:
                parts += [escape(self.text[position : token.start]), markers[token]]
                position = token.end
        return "".join(parts) + escape(self.text[position:]) if markers else self.text


class QueryParts(NamedTuple):
    """A query, divided into a subquery and the clauses that are valid only at the top level."""

    subquery: str
    prefix: str = ""
    suffix: str = ""

    def build_outer_query(self, select_list: str, clauses: str = "") -> str:
        """Return a query that selects `select_list` from the subquery, whose alias is `q`."""
        # The subquery may end in a comment.
        from_sql = f"FROM ({self.subquery}\n) q"
        return f"{self.prefix}SELECT {select_list} {from_sql} {clauses} {self.suffix}"


class ScriptSpan(NamedTuple):
    """A span of a script, with the tokens in it."""

    start: int
    end: int
    tokens: list[Token]


def build_statements(script: str, spans: Iterable[ScriptSpan]) -> list[Statement]:
    """Return a statement for each of `spans` that has tokens."""
    statements, line, counted_offset = [], 1, 0
    for start, end, tokens in spans:
        if tokens:
            line += script.count("\n", counted_offset, start)
            counted_offset = start
            words = tuple(token.text.upper() for token in tokens if token.kind == "word")
            placeholders = tuple(
                token._replace(start=token.start - start)
                for token in tokens
                if token.kind == "placeholder"
            )
            statements.append(Statement(script[start:end], line, words, placeholders))
    return statements


def split_at_semicolons(
    script: str, syntax: SqlTokenizer, is_complete: Callable[[str, list[Token]], bool]
) -> Iterator[ScriptSpan]:
    """Yield a span for each statement of `script`.

    At each semicolon, `is_complete` decides whether the preceding text is a complete statement.
    """
    tokens: list[Token] = []
    for token in syntax.iterate_tokens(script):
        if token.text != ";":
            tokens.append(token)
        elif tokens and is_complete(script[tokens[0].start : token.start], tokens):
            yield ScriptSpan(tokens[0].start, token.start, tokens)
            tokens = []
        elif tokens:
            tokens.append(token)
    if tokens:
        yield ScriptSpan(tokens[0].start, tokens[-1].end, tokens)


def split_at_go(script: str, syntax: SqlTokenizer) -> Iterator[ScriptSpan]:
    """Yield a span for each batch of `script`, including its comments.

    A line that has only GO and comments ends a batch, and `GO 3` yields the batch three times.
    """
    tokens = list(syntax.iterate_tokens(script))
    start = first_index = 0
    for index, token in enumerate(tokens):
        if token.text.upper() == "GO" and (separator := _match_separator(script, tokens, index)):
            end = token.start
            while end > start and script[end - 1] in " \t":
                end -= 1
            count = int(separator[1].text) if separator[1:] and separator[1].text != ";" else 1
            yield from repeat(ScriptSpan(start, end, tokens[first_index:index]), count)
            line_end = _REST_OF_LINE.match(script, separator[-1].end)
            start = line_end.end() if line_end else separator[-1].end
            first_index = index + len(separator)
    yield ScriptSpan(start, len(script), tokens[first_index:])


def _match_separator(script: str, tokens: list[Token], index: int) -> list[Token]:
    """Return the GO at `tokens[index]` with its count and semicolons.

    Return an empty list if its line has any other token.
    """

    def is_line_start(position: int) -> bool:
        return position in (0, len(tokens)) or bool(
            _LINE_BREAK.search(script, tokens[position - 1].end, tokens[position].start)
        )

    end = index + 1
    while not is_line_start(end):
        if tokens[end].text != ";" and not (end == index + 1 and tokens[end].text.isdecimal()):
            return []
        end += 1
    return tokens[index:end] if is_line_start(index) else []


def quote_identifier(*parts: str) -> str:
    """Return `parts` joined by dots, with each part in standard SQL's double quotes."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
