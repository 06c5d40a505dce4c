"""Collects the traits of every value in a file's columns, usually in one pass."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.databases.results import DATE_TYPES, NUMBER_TYPES, ValueType
from orchestrator.model.kinds import LoadOptions
from orchestrator.transfer.errors import prefix_errors
from orchestrator.transfer.files.data_file import DataFile, FileColumn
from orchestrator.transfer.files.dates import MONTH_PREFIXES, DateText, build_is_time_sql
from orchestrator.transfer.files.engine import build_match_sql
from orchestrator.transfer.files.numbers import MAX_SHORT_DIGIT_COUNT, build_number_traits_sql
from orchestrator.transfer.files.traits import Trait

#: By type: the trait of a value that is not of that type.
INVALID_TRAITS = {
    ValueType.BOOLEAN: Trait.NOT_BOOLEAN,
    **dict.fromkeys(DATE_TYPES, Trait.NOT_DATE),
    **dict.fromkeys(NUMBER_TYPES, Trait.NOT_NUMBER),
    ValueType.TIME: Trait.NOT_TIME,
    ValueType.UUID: Trait.NOT_UUID,
    ValueType.BINARY: Trait.NOT_BINARY,
}
TRUE_PATTERN = "(?i)true|t|yes|y|1"
_FALSE_PATTERN = "false|f|no|n|0"
_SAMPLE_ROW_COUNT = 100
_TEXT_TRAITS = Trait(sum(set(INVALID_TRAITS.values()))) | Trait.NOT_DATE_SYNTAX | Trait.HAS_VALUE
#: Matches every value from which a type can be inferred without `dateFormat`.
_POSSIBLY_TYPED = re.compile(
    rf"(?:[\W\d]|true|false|[ap]m|utc|gmt|[etz]|(?:{MONTH_PREFIXES})[a-z]*+)*+", re.IGNORECASE
)
_DATE = r"[1-9]\d{3}-\d\d-\d\d"
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"
_UNAMBIGUOUS_FRACTION = re.compile(r"-?(0|\d{4,})\.\d+|.*\.(\d\d?|\d{4,})")


class _CanonicalForm(NamedTuple):
    """A notation that a single pattern can verify, and that needs no conversion."""

    type: ValueType
    pattern: str
    traits: Trait


_NUMBER, _VALID_DATE = Trait.CERTAIN_NUMBER, Trait.VALID_DATE
_CANONICAL_FORMS = (
    _CanonicalForm(ValueType.INTEGER, r"0|-?[1-9]\d{0,17}", _NUMBER),
    _CanonicalForm(
        ValueType.DECIMAL,
        r"-?(0|[1-9]\d{0,17})(\.\d+)?",
        _NUMBER | Trait.HAS_POINT | Trait.REQUIRES_POINT,
    ),
    _CanonicalForm(ValueType.BOOLEAN, "(?i)true|false", Trait(0)),
    _CanonicalForm(ValueType.DATE, _DATE, _VALID_DATE | Trait.LACKS_OFFSET),
    _CanonicalForm(
        ValueType.TIMESTAMP,
        f"{_DATE}[ T]{_CLOCK}",
        _VALID_DATE | Trait.HAS_TIME | Trait.LACKS_OFFSET,
    ),
    _CanonicalForm(
        ValueType.ZONED,
        rf"{_DATE}[ T]{_CLOCK}(Z|[-+](0\d|1[0-5])(:[0-5]\d)?)",
        _VALID_DATE | Trait.HAS_TIME | Trait.HAS_OFFSET,
    ),
)


@dataclass
class ColumnProfile:
    """What the values of one file's column have in common."""

    column: FileColumn
    options: LoadOptions
    #: The type that the values must have, or None if it is inferred.
    expected_type: ValueType | None
    traits: Trait = Trait(0)  # noqa: RUF009
    #: The greatest number of fractional digits, if it is known.
    scale: int | None = None

    @property
    def trimmed_sql(self) -> str:
        return f"nullif(trim({self.column.sql}, ' \t\u00a0'), '')"

    @property
    def decimal_separator(self) -> str | None:
        return "." if self.column.is_number else self.options.decimal

    @property
    def date_text(self) -> DateText:
        is_date_expected = self.expected_type in DATE_TYPES
        return DateText(
            self.trimmed_sql, self.options.date_format, is_date_expected=is_date_expected
        )

    @property
    def is_parsed(self) -> bool:
        """Whether the type or the validity of the column depends on its text."""
        declared_type, expected_type = self.column.declared_type, self.expected_type
        if expected_type is ValueType.TEXT or (declared_type and expected_type is None):
            return False
        return declared_type is None or (
            INVALID_TRAITS.get(declared_type) != INVALID_TRAITS[expected_type or declared_type]
        )

    def allows_type(self, value_type: ValueType) -> bool:
        if self.expected_type:
            return INVALID_TRAITS[value_type] == INVALID_TRAITS[self.expected_type]
        if self.column.is_string:
            return value_type in DATE_TYPES
        return value_type not in (ValueType.UUID, ValueType.BINARY)

    def build_traits_sql(self) -> str:
        """Return the expression for the traits of one value."""
        sql, is_expected = self.trimmed_sql, self.expected_type is not None
        boolean_pattern = f"{TRUE_PATTERN}|{_FALSE_PATTERN}" if is_expected else "(?i)true|false"
        conditions = {
            ValueType.BOOLEAN: build_match_sql(sql, boolean_pattern),
            # 12:30 may be a duration or a score.
            ValueType.TIME: build_is_time_sql(sql) if is_expected else build_match_sql(sql, _CLOCK),
            ValueType.UUID: f"TRY_CAST({sql} AS UUID) IS NOT NULL",
            ValueType.BINARY: build_match_sql(sql, r"(?i)[\\0]x([0-9a-f]{2})*"),
        }
        terms = {
            value_type: f"if({condition}, 0, {INVALID_TRAITS[value_type]:d})"
            for value_type, condition in conditions.items()
        }
        terms[ValueType.DATE] = self.date_text.build_traits_sql()
        terms[ValueType.DECIMAL] = build_number_traits_sql(
            sql,
            self.decimal_separator,
            allows_non_finite=self.expected_type is ValueType.FLOAT,
            is_declared=self.column.is_number and not self.column.is_string,
        )
        union_sql = " | ".join(
            f"({term})" if self.allows_type(value_type) else f"{INVALID_TRAITS[value_type]:d}"
            for value_type, term in terms.items()
        )
        return f"CASE WHEN {sql} IS NULL THEN 0 ELSE {Trait.HAS_VALUE:d} | {union_sql} END"


def profile_file(
    file: DataFile, expected_types: Mapping[str, ValueType | None]
) -> tuple[int, list[ColumnProfile]]:
    """Return the file's row count, and the profile of each of its columns.

    A sample only selects the cheapest test that all values may pass. The columns that fail their
    test are classified in a second pass.
    """
    profiles = [
        ColumnProfile(column, file.options, expected_types[column.name], scale=column.scale)
        for column in file.columns
    ]
    parsed_profiles = [profile for profile in profiles if profile.is_parsed]
    hypotheses, text_profiles, unresolved_profiles = [], [], []
    for profile, values in zip(parsed_profiles, _read_samples(file, parsed_profiles), strict=True):
        if _is_text(profile, values):
            profile.traits = _TEXT_TRAITS
            text_profiles.append(profile)
        elif form := _find_canonical_form(profile, values):
            hypotheses.append((profile, form))
        else:
            unresolved_profiles.append(profile)
    row_count, results = file.scan_rows([_build_test_sql(*pair) for pair in hypotheses])
    for (profile, form), (is_confirmed, length, scale) in zip(hypotheses, results, strict=True):
        if is_confirmed:
            profile.traits = (_TEXT_TRAITS & ~INVALID_TRAITS[form.type]) | form.traits
            profile.traits |= Trait.LONG if length > MAX_SHORT_DIGIT_COUNT else 0
            profile.scale = scale
            if form.type in DATE_TYPES and (file.options.date_format or "").startswith("%Y-%m-%d"):
                profile.traits |= Trait.MATCHES_FORMAT
        else:
            unresolved_profiles.append(profile)
    _classify_values(file, unresolved_profiles)
    _find_formatted_dates(file, text_profiles)
    return row_count, profiles


def _read_samples(file: DataFile, profiles: Sequence[ColumnProfile]) -> list[list[str]]:
    """Return the values of each column's first rows, without NULLs."""
    expressions = [profile.column.sql for profile in profiles]
    rows = file.select_rows(expressions, f"LIMIT {_SAMPLE_ROW_COUNT}") if profiles else []
    return [[row[i] for row in rows if row[i] is not None] for i in range(len(profiles))]


def _is_text(profile: ColumnProfile, values: Sequence[str]) -> bool:
    """Return whether one of `values` rules out every type but text for a new column."""
    has_format = profile.options.date_format is not None
    return profile.expected_type is None and any(
        not (_POSSIBLY_TYPED.fullmatch(value) or (has_format and re.search(r"\d", value)))
        for value in values
    )


def _find_canonical_form(profile: ColumnProfile, values: Sequence[str]) -> _CanonicalForm | None:
    date_format, separator = profile.options.date_format or "", profile.decimal_separator
    for form in _CANONICAL_FORMS if values else ():
        if profile.allows_type(form.type) and all(
            re.fullmatch(form.pattern, value, re.ASCII) for value in values
        ):
            if form.type is ValueType.DECIMAL and separator != ".":
                has_evidence = any(map(_UNAMBIGUOUS_FRACTION.fullmatch, values))
                return form if has_evidence and separator is None else None
            # `dateFormat` takes precedence, and can describe digits or the order year, day, month.
            is_digit_format = re.fullmatch(r"(%\w)+", date_format) and form.type in NUMBER_TYPES
            is_swapped = date_format.startswith("%Y-%d") and form.type in DATE_TYPES
            return None if is_digit_format or is_swapped else form
    return None


def _build_test_sql(profile: ColumnProfile, form: _CanonicalForm) -> str:
    """Return the aggregate for whether all values have `form`, their length and their scale."""
    sql = profile.column.sql
    test_sql, length_sql, scale_sql = build_match_sql(sql, form.pattern), "0", "NULL"
    if form.type in DATE_TYPES:
        test_sql += f" AND (TRY_CAST({sql} AS DATE) IS NULL) = ({sql} IS NULL)"
    elif form.type in NUMBER_TYPES:
        length_sql = f"max(strlen({sql}))"
    if form.type is ValueType.DECIMAL and profile.expected_type:
        scale_sql = f"max(strlen({sql}) - nullif(instr({sql}, '.'), 0))"
    return f"row(bool_and({test_sql}), {length_sql}, {scale_sql})"


def _find_formatted_dates(file: DataFile, profiles: Sequence[ColumnProfile]) -> None:
    """Add MATCHES_FORMAT to each of `profiles` that has a value in `dateFormat`."""
    if profiles and file.options.date_format:
        (results,) = file.select_rows(
            [f"bool_or({profile.date_text.matches_format_sql})" for profile in profiles]
        )
        for profile, has_match in zip(profiles, results, strict=True):
            profile.traits |= Trait.MATCHES_FORMAT if has_match else 0


def _classify_values(file: DataFile, profiles: Sequence[ColumnProfile]) -> None:
    if not profiles:
        return
    # Planning the classification is expensive, and many columns are often entirely NULL.
    (counts,) = file.select_rows([f"count({profile.column.sql})" for profile in profiles])
    for profile, count in zip(profiles, counts, strict=True):
        if count:
            # Dates and amounts repeat, so each distinct value is classified once.
            alias = replace(profile, column=profile.column._replace(sql="value"))
            values_sql = f"SELECT DISTINCT {profile.column.sql} AS value FROM {file.from_sql}"
            with prefix_errors(file.name):
                ((traits,),) = file.engine.run_query(
                    f"SELECT bit_or({alias.build_traits_sql()}) FROM ({values_sql})"
                )
            profile.traits = Trait(traits) | Trait.IRREGULAR
