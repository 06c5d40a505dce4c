"""Derives each column's type and notation from its traits, and rejects invalid values."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.databases.results import DATE_TYPES, NUMBER_TYPES, ValueType
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.transfer.files.data_file import DataFile
from orchestrator.transfer.files.dates import build_time_sql
from orchestrator.transfer.files.engine import build_match_sql
from orchestrator.transfer.files.numbers import build_number_sql
from orchestrator.transfer.files.profiling import INVALID_TRAITS, TRUE_PATTERN, ColumnProfile
from orchestrator.transfer.files.traits import Trait

_MAX_QUOTED_LENGTH = 60
_TEXT_HINT = "To keep the text of a new column, give it the type text in 'columnTypes'."


class _Notation(NamedTuple):
    """A choice between two notations, which the values of a file may or may not determine."""

    default: Trait
    alternative: Trait
    ambiguous: Trait
    #: The trait of a value whose column is no evidence for either notation.
    invalid: Trait
    subject: str
    fix: str


_SEPARATOR = _Notation(
    Trait.REQUIRES_POINT,
    Trait.REQUIRES_COMMA,
    Trait.AMBIGUOUS_NUMBER,
    Trait.NOT_NUMBER | Trait.IDENTIFIER,
    "decimal separator",
    'Set decimal="." or decimal="," on <Load>.',
)
_DATE_ORDER = _Notation(
    Trait.REQUIRES_DAY_FIRST,
    Trait.REQUIRES_MONTH_FIRST,
    Trait.AMBIGUOUS_DATE,
    Trait.NOT_DATE,
    "order of day and month",
    "Set 'dateFormat' on <Load>, as in dateFormat=\"%d/%m/%Y\".",
)


class ColumnParser:
    """Converts the text of one file's column to the canonical text of a type."""

    def __init__(
        self, file: DataFile, profile: ColumnProfile, file_profiles: Sequence[ColumnProfile]
    ) -> None:
        """`file_profiles` are those of all the file's columns, which may resolve an ambiguity."""
        self.profile, self._file, self._file_profiles = profile, file, file_profiles
        self._traits = profile.traits
        #: The narrowest type for the values, or None if all are NULL. It ignores the notation.
        self.type = self._find_type()

    def check_identifiers(self) -> None:
        """Raise ProcessFailed if a number would lose its leading zeros or its plus sign."""
        if Trait.IDENTIFIER in self._traits:
            raise self._build_error(
                Trait.IDENTIFIER,
                "would not keep its text in a number column. Alter the column to text, or give it "
                "a number type in 'columnTypes' on <Load>.",
            )

    def check_dates(self) -> None:
        """Raise ProcessFailed if a value is not a date."""
        if Trait.NOT_DATE in self._traits:
            raise self._build_invalid_value_error(ValueType.DATE)

    def check_offsets(self) -> None:
        """Raise ProcessFailed unless the values have a UTC offset exactly if the column does."""
        is_zoned = self.profile.expected_type is ValueType.ZONED
        trait = Trait.LACKS_OFFSET if is_zoned else Trait.HAS_OFFSET
        if trait in self._traits:
            problem = "has no UTC offset" if is_zoned else "has a UTC offset"
            raise self._build_error(trait, f"{problem}, unlike the column's earlier values.")

    def resolve_type(self) -> ValueType | None:
        """Return `type`, refined by the notation. Raise ProcessFailed if that is ambiguous."""
        traits = self._traits
        if not self.profile.is_parsed or self.type not in NUMBER_TYPES:
            return self.type
        column, decimal = self.profile.column, self._file.options.decimal
        if column.is_number and decimal == "," and Trait.HAS_COMMA in traits:
            raise self._build_error(
                Trait.HAS_COMMA,
                'is ambiguous, because decimal="," does not apply to a column that also has JSON '
                "numbers. Write all its values as numbers, or all as strings.",
            )
        fraction_trait = Trait.HAS_POINT if self._get_separator() == "." else Trait.HAS_COMMA
        if traits & (fraction_trait | Trait.HAS_EXPONENT):
            return ValueType.DECIMAL
        if Trait.OVERFLOW in traits:
            return ValueType.DECIMAL if self.profile.expected_type else ValueType.TEXT
        return ValueType.INTEGER

    def build_value_sql(self, value_type: ValueType | None) -> str:
        """Return the expression for the canonical text of each value as a `value_type`."""
        profile, sql = self.profile, self.profile.column.sql
        if value_type is ValueType.TEXT:
            return sql
        if self.type is None:
            return "NULL::VARCHAR"
        if Trait.IRREGULAR in self._traits:
            sql = self._build_normalized_sql(value_type)
        elif self.type is ValueType.DATE and value_type is not ValueType.DATE:
            sql = f"{sql} || ' 00:00:00'"
        elif self.type in (ValueType.TIMESTAMP, ValueType.ZONED) and profile.is_parsed:
            sql = f"replace({sql}, 'T', ' ')"
            sql = f"replace({sql}, 'Z', '+00:00')" if self.type is ValueType.ZONED else sql
        if profile.expected_type is ValueType.INTEGER and value_type is not ValueType.INTEGER:
            return rf"regexp_replace({sql}, '\.0+$', '')"
        return sql

    def _build_normalized_sql(self, value_type: ValueType | None) -> str:
        sql = self.profile.trimmed_sql
        if value_type in NUMBER_TYPES:
            return build_number_sql(sql, self._get_separator())
        if value_type in DATE_TYPES:
            is_day_first = self._choose_notation(_DATE_ORDER) is Trait.REQUIRES_DAY_FIRST
            return self.profile.date_text.build_value_sql(value_type, is_day_first=is_day_first)
        match value_type:
            case ValueType.BOOLEAN:
                return f"{build_match_sql(sql, TRUE_PATTERN)}::VARCHAR"
            case ValueType.TIME:
                return build_time_sql(sql)
            case ValueType.UUID:
                return f"{sql}::UUID::VARCHAR"
        return f"'\\x' || {sql}[3:]"

    def _find_type(self) -> ValueType | None:
        profile, traits = self.profile, self._traits
        expected_type = profile.expected_type
        if not profile.is_parsed:
            is_text = expected_type is ValueType.TEXT
            return ValueType.TEXT if is_text else profile.column.declared_type
        if Trait.HAS_VALUE not in traits:
            # A format that declares strings distinguishes a blank one from NULL.
            has_blank_string = profile.column.is_string and Trait.IRREGULAR in traits
            return ValueType.TEXT if has_blank_string and expected_type is None else None
        if expected_type and INVALID_TRAITS[expected_type] in traits:
            raise self._build_invalid_value_error(expected_type)
        if Trait.NOT_DATE not in traits:
            return self._find_date_type()
        if expected_type:
            return expected_type
        has_date = Trait.VALID_DATE in traits or profile.options.date_format
        if has_date and Trait.NOT_DATE_SYNTAX not in traits:
            raise self._build_invalid_value_error(ValueType.DATE)
        if Trait.CERTAIN_NUMBER in traits and not traits & (Trait.NOT_NUMBER | Trait.IDENTIFIER):
            return ValueType.DECIMAL
        if Trait.NOT_BOOLEAN not in traits:
            return ValueType.BOOLEAN
        return ValueType.TEXT if Trait.NOT_TIME in traits else ValueType.TIME

    def _find_date_type(self) -> ValueType:
        traits = self._traits
        if Trait.TWO_DIGIT_YEAR in traits:
            raise self._build_error(
                Trait.TWO_DIGIT_YEAR,
                "is ambiguous, because its year has two digits. Set 'dateFormat' on <Load>, as in "
                f'dateFormat="%d/%m/%y" or dateFormat="%m/%d/%y". {_TEXT_HINT}',
            )
        if Trait.HAS_OFFSET in traits:
            is_mixed = Trait.LACKS_OFFSET in traits and self.profile.expected_type is None
            return ValueType.TEXT if is_mixed else ValueType.ZONED
        return ValueType.TIMESTAMP if Trait.HAS_TIME in traits else ValueType.DATE

    def _get_separator(self) -> str:
        return self.profile.decimal_separator or (
            "." if self._choose_notation(_SEPARATOR) is Trait.REQUIRES_POINT else ","
        )

    def _choose_notation(self, notation: _Notation) -> Trait:
        """Return the notation that the column's values require, or else the file's values."""
        both = notation.default | notation.alternative
        evidence = self._traits & both
        if evidence == both:
            _, other_value = self._find_value(notation.default)
            raise self._build_error(
                notation.alternative,
                f"and {other_value} differ in their {notation.subject}. Correct one of them. "
                + _TEXT_HINT,
            )
        if not evidence and notation.ambiguous in self._traits:
            for profile in self._file_profiles:
                if not (profile.traits & notation.invalid or profile.column.is_number):
                    evidence |= profile.traits & both
            # Another column may hold lists (1,2) or versions (1.2), so it can only confirm that
            # the point in 1.250 is the decimal separator.
            is_unreliable = notation is _SEPARATOR and (
                evidence is Trait.REQUIRES_COMMA or Trait.HAS_COMMA in self._traits
            )
            if is_unreliable or evidence not in (notation.default, notation.alternative):
                raise self._build_error(
                    notation.ambiguous,
                    f"is ambiguous, because no value of the column shows the {notation.subject}. "
                    + notation.fix,
                )
        return evidence or notation.default

    def _build_invalid_value_error(self, value_type: ValueType) -> ProcessFailed:
        fix = "Correct the value"
        if value_type in DATE_TYPES and (date_format := self.profile.options.date_format):
            fix = f"It does not match dateFormat=\"{date_format}\". {fix}, or set 'null' on <Load>"
        elif value_type in DATE_TYPES:
            fix += ", or set 'dateFormat' on <Load>"
        elif value_type in NUMBER_TYPES:
            fix += ", or set 'decimal' or 'null' on <Load>"
        noun = "number" if value_type in NUMBER_TYPES else value_type
        hint = "" if self.profile.expected_type else f" {_TEXT_HINT}"
        return self._build_error(INVALID_TRAITS[value_type], f"is not a valid {noun}. {fix}.{hint}")

    def _build_error(self, trait: Trait, problem: str) -> ProcessFailed:
        location, value = self._find_value(trait)
        return ProcessFailed(
            f"{location}, column '{self.profile.column.name}': The value {value} {problem}"
        )

    def _find_value(self, trait: Trait) -> tuple[str, str]:
        """Return the location and the quoted text of the first value that has `trait`."""
        condition_sql = f"(({self.profile.build_traits_sql()}) & {trait:d}) <> 0"
        location, value = self._file.find_row(condition_sql, self.profile.column.sql)
        is_long = len(value) > _MAX_QUOTED_LENGTH
        return location, repr(value[:_MAX_QUOTED_LENGTH] + "..." * is_long)
