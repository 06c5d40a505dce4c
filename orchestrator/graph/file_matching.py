"""Determines whether the file pattern of a <Load> may match a declared output.

Both can contain wildcards and placeholders, so the test is whether some path matches both.
"""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from orchestrator.model.file_patterns import replace_placeholders_with_wildcards
from orchestrator.model.names import is_path, normalize_name_part

_TOKEN_PATTERN = re.compile(r"\*\*/?|\[!?\]?[^\]]*\]|.", re.DOTALL)
_WILDCARD_PATTERN = re.compile(r"\*\*/?|[*?]|\[!?\]?[^\]]*\]")
_RECURSIVE_WILDCARDS = ("**", "**/")


class PathGlob(NamedTuple):
    """A case-folded glob. Each token is a character, a character class or a wildcard."""

    tokens: list[str]
    #: The literal text before the first wildcard, and after the last one.
    prefix: str
    suffix: str
    #: False for a name that can also be that of a table.
    is_path: bool

    @classmethod
    def from_pattern(cls, pattern: str) -> Self:
        """Return the glob for `pattern`. A name that ends with a slash is a whole directory."""
        text = normalize_name_part(replace_placeholders_with_wildcards(pattern)).replace("\\", "/")
        text = text.removeprefix("./") + ("**" if text.endswith("/") else "")
        literals = _WILDCARD_PATTERN.split(text)
        return cls(_TOKEN_PATTERN.findall(text), literals[0], literals[-1], is_path(pattern))

    def may_match_output(self, output: PathGlob) -> bool:
        """Return whether this pattern may match a file that `output` names."""
        # Without this, `*` would match every table, and `{path}` every output.
        if not (self.suffix or (self.is_path and output.is_path)):
            return False
        return (
            (self.prefix.startswith(output.prefix) or output.prefix.startswith(self.prefix))
            and (self.suffix.endswith(output.suffix) or output.suffix.endswith(self.suffix))
            and _have_common_match(self.tokens, output.tokens)
        )


def _have_common_match(left: list[str], right: list[str]) -> bool:
    """Return whether some text matches both the tokens `left` and the tokens `right`."""
    stack, visited = [(0, 0)], set()
    while stack:
        if (indexes := stack.pop()) in visited:
            continue
        visited.add(indexes)
        left_index, right_index = indexes
        left_token = left[left_index] if left_index < len(left) else ""
        right_token = right[right_index] if right_index < len(right) else ""
        if not (left_token or right_token):
            return True
        is_left_repeated, is_right_repeated = left_token[:1] == "*", right_token[:1] == "*"
        if is_left_repeated:
            stack.append((left_index + 1, right_index))
        if is_right_repeated:
            stack.append((left_index, right_index + 1))
        if left_token and right_token and _have_common_character(left_token, right_token):
            stack.append(
                (left_index + (not is_left_repeated), right_index + (not is_right_repeated))
            )
    return False


def _have_common_character(left: str, right: str) -> bool:
    """Return whether one character may match both the token `left` and the token `right`."""
    for character, token in ((left, right), (right, left)):
        if character == "/":
            return token in ("/", *_RECURSIVE_WILDCARDS)
        if not _WILDCARD_PATTERN.fullmatch(character):
            return token in _RECURSIVE_WILDCARDS or fnmatchcase(character, token)
    return True
