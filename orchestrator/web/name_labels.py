"""Fits names into a number of monospaced columns, and keeps the words that distinguish them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate, groupby
from unicodedata import east_asian_width

#: A word of a snake_case or CamelCase name, or a number, with the separators that follow it.
_WORD_PATTERN = re.compile(
    r"(?:[A-Z]{1,8}(?![a-z])|\d{1,8}|[A-Z]?[^\W\d_A-Z]{1,11}|.)[\W_]{0,3}", re.DOTALL
)
_ELLIPSIS = "…"
_SPARE_COLUMN_COUNT = 5


def shorten_names(names: Collection[str], max_width: int) -> dict[str, str]:
    """Return a label of at most `max_width` columns for each of `names`.

    The words that occur in most of `names` are omitted first, and of those the central ones.
    """
    words_by_name = {name: _WORD_PATTERN.findall(name) for name in names}
    name_counts = Counter(word for words in words_by_name.values() for word in set(words))
    return {
        name: name if _get_width(name) <= max_width else _omit_words(words, name_counts, max_width)
        for name, words in words_by_name.items()
    }


def wrap_names(names: Collection[str], line_width: int) -> dict[str, list[str]]:
    """Return one or two lines of at most `line_width` columns for each of `names`."""
    # The spare columns let most labels wrap between words.
    labels = shorten_names(names, 2 * line_width - _SPARE_COLUMN_COUNT)
    return {name: _wrap_label(label, line_width) for name, label in labels.items()}


def _omit_words(words: Sequence[str], name_counts: Counter[str], max_width: int) -> str:
    center = (len(words) - 1) / 2.1
    indexes = sorted(range(len(words)), key=lambda i: (name_counts[words[i]], -abs(i - center)))
    kept_words: list[str | None] = [None] * len(words)
    for index in indexes:
        kept_words[index] = words[index]
        if _get_width(_join_words(kept_words)) > max_width:
            kept_words[index] = None
    return _join_words(kept_words)


def _join_words(words: Sequence[str | None]) -> str:
    """Return `words` joined, with an ellipsis in place of each run of None."""
    runs = groupby(words, lambda word: word is None)
    return "".join(_ELLIPSIS if is_gap else "".join(filter(None, run)) for is_gap, run in runs)


def _wrap_label(label: str, line_width: int) -> list[str]:
    if _get_width(label) <= line_width:
        return [label]
    word_ends = list(accumulate(map(len, _WORD_PATTERN.findall(label))))
    return next(
        [label[:index], label[index:]]
        for index in (*reversed(word_ends), *range(line_width, 0, -1))
        if max(_get_width(label[:index]), _get_width(label[index:])) <= line_width
    )


def _get_width(text: str) -> int:
    if text.replace(_ELLIPSIS, "").isascii():
        return len(text)
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
