"""Finds credentials by pattern in any text, such as a command, a script or a log."""

import re
from bisect import bisect_left
from collections.abc import Iterator

MASK = "***"
SECRET_WORD = r"pass(?:word|wd|phrase)|pwd|secret|token|(?:api|access|private|account)[_-]?key"
#: If a name ends in `key`, this pattern distinguishes a credential from a column, file or
#: partition name.
RANDOM_KEY = (
    r"(?=[\w+=-]{0,99}\d)(?=[\w+=-]{0,99}[A-Za-z])"
    r"(?![a-z]+_[a-z]+_|[\w+=-]{0,99}\d{4}-\d\d-\d\d)[\w+=-]{16,}"
)

_NAME = rf"(?:{SECRET_WORD}|_pass(?!=\d{{1,3}}(?:[\s,;]|$))|[?&]sig|signature)(?:_?key)?"
#: A quote before whitespace closes a string, as in `grep 'password=' file`. A value with no closing
#: quote ends with its line, so that the rest of the text stays readable.
_SINGLE_QUOTED = r"[NE]?'(?!\s)(?:[^'\n]|'')*+'?"
_QUOTED = rf"""{_SINGLE_QUOTED}|"(?!\s)(?:[^"\\\n]|\\.|"")*+"?|\\"[^"\n]*+"?"""
_BRACED = r"\{(?:[^}\n]|\}\})*+\}"
_ARGUMENT = rf"({_QUOTED}|[^\s;]++)"
_OTHER_ARGUMENTS = r"\s(?:.|\\\n){0,1000}?(?<=\s)"
_STRING_TYPE = r"\s++(?:as\s++)?n?(?:varchar|char|sysname)(?:\s*+\(\s*+\w++\s*+\))?"
_NAME_KEYWORDS = "pass pwd secret token _key -key apikey accesskey privatekey accountkey"
_TOKEN_PREFIXES = "sk_live_ sk_test_ rk_live_ gho_ ghp_ ghs_ github_pat_ glpat- xoxb- xoxp-"
#: Each pattern captures the credential. It runs only on a text that contains one of its keywords,
#: since a substring search is much faster.
_KEYWORDS_BY_PATTERN = {
    # The login of a URL. Digits before a path are a port.
    r""":\\?/\\?/[^\s/:@"\[]*+:(?!\d+[/?#',\\])([^\s@"]{1,500}+(?:@[^\s@/"',;]*+(?=@))*)@""": "@",
    # In a connection string, a value can contain spaces.
    rf""";[ ]?(?:password|pwd) *+= *+({_BRACED}|{_QUOTED}|[^;"'\n]++(?=[;"']))""": "password pwd",
    rf"""{_NAME}=(?!=)({_BRACED}|{_QUOTED}|[^\s;&"']++)""": f"{_NAME_KEYWORDS} sig= signature=",
    # An assignment in code, or a key in JSON. An unquoted value there is an expression.
    rf"""{_NAME}(?:\s*+:?=>?|\\?["']\s*+:)\s*+({_QUOTED})""": _NAME_KEYWORDS,
    # A line of YAML.
    rf"(?m)^[ \t-]*+[\w.-]{{0,60}}{_NAME}: ++({_QUOTED}|\S++)(?: ++#.*)?\r?$": _NAME_KEYWORDS,
    rf"""(?-i:_KEY=["']?({RANDOM_KEY}[\w+=/-]*+))""": "_key",
    rf"(?:password|secret|identified\s+by)\s++({_SINGLE_QUOTED}|\$\$.*?\$\$)": (
        "password secret identified"
    ),
    rf"--(?:\w+-){{0,3}}(?:{SECRET_WORD}) ++(?!-){_ARGUMENT}": _NAME_KEYWORDS,
    r"""authorization["']?:\s*+["']?(?:bearer|basic|token) ++([^\s"']++)""": "authorization",
    r"""-(?:api-?key|token): ++([^\s"']++)""": "key: token:",
    rf"\b(?:sqlcmd|osql|bcp)(?:\.exe\"?)?{_OTHER_ARGUMENTS}"
    rf"(?-i:-P|/P(?![^\s/]{{0,100}}+/))(?!assword\s) *+{_ARGUMENT}": "sqlcmd osql bcp",
    # The options of PowerShell and of Windows programs. `/resetpassword 200` is a path.
    rf"(?<!\S)(?:-\w{{0,30}}(?:password|pwd)|/password|/decrypt|/\w{{0,30}}(?:password|pwd)(?=:))"
    rf"(?: ++(?![-(&|<>])|:){_ARGUMENT}": "password pwd decrypt",
    rf"convertto-securestring ++(?:-\w++ ++){{0,3}}({_QUOTED}|[^\s$(|-]\S*+)": "securestring",
    rf"\bnet use{_OTHER_ARGUMENTS}\"?\\\\\S++ ++(?:/\S++ ++){{0,3}}"
    rf"(?![/&|<>]){_ARGUMENT}": "\\\\",
    rf"\b(?:psexec|winrs)(?:\.exe)?{_OTHER_ARGUMENTS}[-/]p[ :]{_ARGUMENT}": "psexec winrs",
    rf"\bdtexec(?:\.exe\"?)?{_OTHER_ARGUMENTS}[-/](?:p|de|decrypt) ++{_ARGUMENT}": "dtexec",
    # A parameter or a property on the command line of dtexec.
    rf"/(?:par|parameter|set) [^;\n]{{0,200}}?(?:{SECRET_WORD}|(?<![a-z])pass\b)[^;\s]{{0,60}};"
    rf"{_ARGUMENT}": "/par /set",
    # A short value of `$pass` or `@pass` is more probably a test result or a loop counter.
    rf"[$@]pass(?:{_STRING_TYPE})?\s*+=\s*+(?=N?['\"][^'\"]{{6}})({_QUOTED})": "$pass @pass",
    # T-SQL: a variable's initial value, and the login of a linked server or of OPENROWSET.
    rf"{_NAME}{_STRING_TYPE}\s*+=\s*+(?=N?'[^']{{4}})({_SINGLE_QUOTED})": _NAME_KEYWORDS,
    rf"sp_addlinkedsrvlogin\]?\s*+(?:(?:N?'[^'\n]*+'|[\w@]++)\s*+,\s*+){{4}}({_SINGLE_QUOTED})": (
        "sp_addlinkedsrvlogin"
    ),
    rf"openrowset\s*+\(\s*+N?'[^'\n]*+'\s*+,(?:\s*+N?'[^'\n]*+'\s*+;){{2}}\s*+({_SINGLE_QUOTED})": (
        "openrowset"
    ),
    rf"\b(?:mysql|mysqldump|mariadb){_OTHER_ARGUMENTS}(?-i:-p){_ARGUMENT}": "mysql mariadb",
    rf"sshpass +-p *+{_ARGUMENT}": "sshpass",
    rf"""\bcurl{_OTHER_ARGUMENTS}(?:-u|--user) ++["']?[^\s:]*+:([^\s"']++)""": "curl",
    rf"(?<![\w-])((?:{_TOKEN_PREFIXES.replace(' ', '|')})[\w-]{{10,}}+)": _TOKEN_PREFIXES,
    # A JSON Web Token, and a PEM key.
    r"(?<![\w-])(eyJ[\w-]{10,}+\.[\w-]{10,}+\.[\w-]++)": "eyj",
    r"private key-----((?:[^-]|-(?!----)){40,}+)": "key-----",
}
_ALL_KEYWORDS = frozenset(" ".join(_KEYWORDS_BY_PATTERN.values()).split())
#: A variable, a placeholder, a column or a constant, none of which is a credential.
_REFERENCE = re.compile(
    rf"""\$\{{\w+\}}|\$\(.*|\$(?-i:[A-Z_0-9]+)|(?:[$@:]|\w+\.)\w*(?:{SECRET_WORD})\w*[,)]?
    |\$env:\w+|\$(?:true|false|null)|\?|%s|\*+|'+|"+|\.\.\.|true|false|null|none|""",
    re.IGNORECASE | re.VERBOSE,
)
_ENCLOSED = re.compile(r"""[NEne]?'(.*?)'?|\\"(.*?)(?:\\")?|"(.*?)"?|\{(.*)\}|(.*)""", re.DOTALL)
_WORKING_DIRECTORY = "PWD=/"
#: What follows an empty string, and is very unlikely to start a credential.
_END_OF_ARGUMENT = re.compile(r"[,;)]++(?:[\s@]|\Z)")


def find_credentials(text: str) -> list[str]:
    """Return each credential in `text` as it is written, without its quotes."""
    return [text[start:end] for start, end in dict.fromkeys(_find_spans(text))]


def mask_credentials(text: str) -> str:
    pieces, offset = [], 0
    for start, end in sorted(_find_spans(text)):
        if start >= offset:
            pieces.append(text[offset:start])
        offset = max(offset, end)
    return MASK.join([*pieces, text[offset:]])


def is_reference(value: str) -> bool:
    return bool(_REFERENCE.fullmatch(value))


def _find_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each credential. Spans can overlap."""
    yield from _match_patterns(text)
    for quote in "'\"":
        yield from _find_nested_spans(text, quote)


def _find_nested_spans(text: str, quote: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each credential between escaped `quote` characters, at any depth."""
    if quote * 2 not in text and f"\\{quote}" not in text:
        return
    unescaped_text, quote_offsets, shifts = _unescape_quotes(text, quote)
    for span in (*_match_patterns(unescaped_text), *_find_nested_spans(unescaped_text, quote)):
        start, end = (offset + shifts[bisect_left(quote_offsets, offset)] for offset in span)
        quote_count = bisect_left(quote_offsets, span[0])
        # Only an unescaped quote removes an even number of characters.
        is_in_string = (quote_count - shifts[quote_count]) % 2 == 1
        if unescaped_text[span[0] - 1] == quote and not _follows_empty_string(
            text, start, quote, is_in_string=is_in_string
        ):
            yield start, end


def _unescape_quotes(text: str, quote: str) -> tuple[str, list[int], list[int]]:
    """Remove one level of escaping from each `quote`, and replace an unescaped one with a newline.

    Also return the offset of each replacement in the result, and the number of characters that the
    first 0, 1, 2... replacements have removed.
    """
    offsets: list[int] = []
    shifts = [0]

    def replace_quote(match: re.Match[str]) -> str:
        offsets.append(match.start() - shifts[-1])
        shifts.append(shifts[-1] + len(match[0]) - 1)
        return "\n" if match[0] == quote else quote

    return re.sub(rf"(?<!\\)\\++{quote}|{quote}{{1,2}}", replace_quote, text), offsets, shifts


def _follows_empty_string(text: str, offset: int, quote: str, *, is_in_string: bool) -> bool:
    """Return whether two `quote` characters before `offset` are a string, and not an escape."""
    if not text.endswith(quote * 2, 0, offset) or text.endswith(quote * 3, 0, offset):
        return False
    # `is_in_string` is not enough, since an apostrophe in a comment inverts it.
    return bool(_END_OF_ARGUMENT.match(text, offset)) or (
        text[offset] in ",;)]}+|:" and not is_in_string
    )


def _match_patterns(text: str) -> Iterator[tuple[int, int]]:
    lowercase_text = text.lower()
    keywords = {keyword for keyword in _ALL_KEYWORDS if keyword in lowercase_text}
    for pattern, pattern_keywords in _KEYWORDS_BY_PATTERN.items() if keywords else ():
        if keywords.isdisjoint(pattern_keywords.split()):
            continue
        for match in re.finditer(pattern, text, re.IGNORECASE):
            value = _ENCLOSED.fullmatch(text, *match.span(1))
            assert value, "the last alternative matches any text"
            start, end = value.span(value.lastindex or 0)
            if not (is_reference(text[start:end]) or match[0].startswith(_WORKING_DIRECTORY)):
                yield start, end
