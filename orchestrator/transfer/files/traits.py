"""The facts about text values from which a column's type and notation are derived."""

from enum import IntFlag, auto


class Trait(IntFlag):
    """A fact about one value. A column has the traits of all its values."""

    HAS_VALUE = auto()
    #: The value is not valid for a type.
    NOT_BOOLEAN = auto()
    NOT_NUMBER = auto()
    NOT_DATE = auto()
    NOT_TIME = auto()
    NOT_UUID = auto()
    NOT_BINARY = auto()
    #: The text may differ from the type's canonical text.
    IRREGULAR = auto()

    #: The number is valid only with this decimal separator.
    REQUIRES_POINT = auto()
    REQUIRES_COMMA = auto()
    #: The number has a different value with each decimal separator, as in 1,234.
    AMBIGUOUS_NUMBER = auto()
    HAS_POINT = auto()
    HAS_COMMA = auto()
    HAS_EXPONENT = auto()
    #: The number's text may be an identifier: 007, +4930, 12E3 or 192.168.100.200.
    IDENTIFIER = auto()
    #: The number has more digits than a 64-bit float always keeps.
    LONG = auto()
    #: The number's digits exceed a 64-bit integer.
    OVERFLOW = auto()
    #: The value is evidence of a number column, which (1) and 123 456 are not.
    CERTAIN_NUMBER = auto()

    #: The date is valid only in this order.
    REQUIRES_DAY_FIRST = auto()
    REQUIRES_MONTH_FIRST = auto()
    #: The date has a different value in each order, as in 01/02/2024.
    AMBIGUOUS_DATE = auto()
    TWO_DIGIT_YEAR = auto()
    VALID_DATE = auto()
    #: The value matches `dateFormat`.
    MATCHES_FORMAT = auto()
    #: The value has the syntax of no date, valid or not.
    NOT_DATE_SYNTAX = auto()
    HAS_TIME = auto()
    HAS_OFFSET = auto()
    LACKS_OFFSET = auto()


def build_traits_sql(conditions: dict[Trait, str]) -> str:
    """Return the expression for the union of the traits whose SQL conditions are true."""
    terms = (f"CASE WHEN {sql} THEN {trait:d} ELSE 0 END" for trait, sql in conditions.items())
    return f"({' | '.join(f'({term})' for term in terms)})"
