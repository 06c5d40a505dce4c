"""Builds the SQL that classifies and normalizes the text of numbers."""

from orchestrator.transfer.files.engine import build_match_sql, quote_literal
from orchestrator.transfer.files.traits import Trait, build_traits_sql

#: A float keeps every number with this many digits.
MAX_SHORT_DIGIT_COUNT = 15
_GROUP_SEPARATORS = " '\u2019\u00a0\u202f\u2009"
_SIGN = "[-+\u2212]"
_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
_IDENTIFIER = rf"\+.*|[-\x{{2212}}(]?0\d.*|\d+[eE]\d+|{_OCTET}(\.{_OCTET}){{3}}"
_UNCERTAIN = r"\(\d+\)|\d+-|\d+( \d+)+"
_NON_FINITE = "(?i)[-+]?(nan|inf|infinity)"


def build_number_traits_sql(
    sql: str, separator: str | None, *, allows_non_finite: bool, is_declared: bool
) -> str:
    """Return the expression for the number traits of the trimmed text `sql`.

    `separator` is the decimal separator, or None if the values must show it. `is_declared` means
    that the file's format declares the value as a number.
    """
    with_point, with_comma = (
        build_match_sql(sql, _build_pattern(candidate))
        if separator in (None, candidate)
        else "false"
        for candidate in ".,"
    )
    has_point, has_comma = f"contains({sql}, '.')", f"contains({sql}, ',')"
    digits_sql = f"regexp_replace({sql}, '[eE].*|[^0-9]', '', 'g')"
    traits_sql = build_traits_sql(
        {
            Trait.REQUIRES_POINT: f"NOT {with_comma}",
            Trait.REQUIRES_COMMA: f"NOT {with_point}",
            Trait.AMBIGUOUS_NUMBER: (
                f"({has_point} OR {has_comma}) AND {with_point} AND {with_comma}"
            ),
            Trait.HAS_POINT: has_point,
            Trait.HAS_COMMA: has_comma,
            Trait.HAS_EXPONENT: f"contains(lower({sql}), 'e')",
            Trait.IDENTIFIER: "false" if is_declared else build_match_sql(sql, _IDENTIFIER),
            Trait.LONG: f"strlen({digits_sql}) > {MAX_SHORT_DIGIT_COUNT}",
            Trait.OVERFLOW: f"TRY_CAST(if(prefix({sql}, '-'), '-', '') || {digits_sql} AS BIGINT) "
            "IS NULL",
            Trait.CERTAIN_NUMBER: f"NOT {build_match_sql(sql, _UNCERTAIN)}",
        }
    )
    is_non_finite = build_match_sql(sql, _NON_FINITE) if allows_non_finite else "false"
    return (
        f"CASE WHEN {with_point} OR {with_comma} THEN {traits_sql} "
        f"WHEN {is_non_finite} THEN {Trait.HAS_EXPONENT:d} ELSE {Trait.NOT_NUMBER:d} END"
    )


def build_number_sql(sql: str, separator: str) -> str:
    """Return the expression for the canonical text of the number in the trimmed text `sql`."""
    noise = f"^{_SIGN}|-$|[(){_get_group_separators(separator)}]"
    digits_sql = f"replace(regexp_replace({sql}, {quote_literal(noise)}, '', 'g'), ',', '.')"
    is_negative_sql = f"regexp_matches({sql}, '^[-\u2212(]|-$')"
    return f"if({is_negative_sql}, '-', '') || regexp_replace({digits_sql}, '^[.]', '0.')"


def _get_group_separators(separator: str) -> str:
    return _GROUP_SEPARATORS + ("," if separator == "." else ".")


def _build_pattern(separator: str) -> str:
    group, fraction = f"[{_get_group_separators(separator)}]", rf"[{separator}]\d+"
    grouped = rf"[1-9]\d{{0,2}}({group}\d{{3}})+"
    if separator == ".":
        # The Indian grouping, as in 12,34,567.
        grouped += r"|[1-9]\d?(,\d\d)+,\d{3}"
    unsigned = rf"(({grouped})({fraction})?|(\d+({fraction})?|{fraction})([eE][-+]?\d{{1,3}})?)"
    return rf"{_SIGN}?{unsigned}|\({unsigned}\)|{unsigned}-"
