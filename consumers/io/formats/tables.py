"""From rows of text cells to raw records: header detection, column names and decimal marks."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from streamgen.core.validation import format_value

from ..records import DecodedRecord, FormatError, RecordError, normalize_name

#: The line on which a row starts, and its cells.
type Row = tuple[int, list[str]]

#: The header is searched for in this many lines.
HEADER_SEARCH_LINES = 50
#: The decimal mark is inferred from this many rows.
SAMPLE_ROWS = 200
NO_HEADER_ERROR = (
    "no header row of column names was found at the top; name the columns with --columns A,B,C"
)
# If more rows than this precede a header that does not name the label, they are data, not titles.
_MAX_TITLE_ROWS = 5
_TOTAL_KEYWORDS = frozenset(
    {"total", "totals", "grand total", "sum", "average", "mean", "summe", "gesamt"}
)

# Thousands separators, other than the point and the comma.
_GROUP_SEPARATORS = "'’ \u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}
# By decimal mark, a number that is written with it. Its thousands may be grouped.
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"\s*[+-]?(?:\d*|[1-9]\d{{0,2}}(?:[{other_mark}{_GROUP_SEPARATORS}]\d{{3}})+)"
        rf"(?:[{mark}]\d+)?(?<=\d)(?:[eE][+-]?\d+)?\s*"
    )
    for mark, other_mark in _OTHER_MARK.items()
}
_NORMALIZATION_TABLES = {
    mark: str.maketrans(mark, ".", other_mark + _GROUP_SEPARATORS)
    for mark, other_mark in _OTHER_MARK.items()
}
_DIGIT_GROUP = re.compile(rf"[{_GROUP_SEPARATORS}](?<=\d.)\d{{3}}(?!\d)")
_SIMPLE_COMMA_NUMBER = re.compile(r"-?\d+(?:,\d+)?")


@dataclass(frozen=True)
class ReadOptions:
    """What is known about a file before it is read."""

    #: The normalized name of the label column.
    label_field: str = "label"
    #: The normalized names of the columns that are never parsed as numbers.
    string_fields: Collection[str] = ()
    decimal_mark: str | None = None
    encoding: str | None = None
    #: For a table without a header.
    column_names: Sequence[str] = ()
    sheet_name: str | None = None


class HeaderCandidate(NamedTuple):
    """A row that could be the header. Of two candidates, the greater is the more likely."""

    names_label: bool
    has_several_columns: bool
    precedes_data: bool
    matches_next_width: bool
    negative_line: int
    name_count: int

    @property
    def line(self) -> int:
        return -self.negative_line


def is_blank_row(cells: list[str]) -> bool:
    return not (cells and (cells[0].strip() or "".join(cells).strip()))


def iter_header_candidates(rows: Sequence[Row], label_field: str) -> Iterator[HeaderCandidate]:
    """Yield each of a table's first non-blank rows that could be its header.

    The header is the row that names the label. Failing that, it is the first non-numeric row that
    is as wide as the next row, preferably with numbers in that next row.
    """
    rows = [*rows[:1], *(row for row in rows[1:] if not _is_units_row(row[1], label_field))]
    for index, ((line, cells), (_, next_cells)) in enumerate(pairwise([*rows, *rows[-1:]])):
        names = [normalize_name(cell).strip('"') for cell in cells if cell.strip()]
        next_width = _get_filled_width(next_cells)
        names_label = label_field in names and len(names) > 1
        has_similar_width = abs(len(cells) - len(next_cells)) <= 1 and len(names) >= next_width - 2
        is_single_column = index == 0 and len(cells) == next_width == 1
        is_plausible = is_single_column or (
            has_similar_width and len(names) > 1 and index <= _MAX_TITLE_ROWS
        )
        if names_label or (is_plausible and not any(map(_is_number, names))):
            yield HeaderCandidate(
                names_label=names_label,
                has_several_columns=not is_single_column,
                precedes_data=names_label or any(map(_is_number, next_cells)),
                matches_next_width=len(cells) == len(next_cells),
                negative_line=-line,
                name_count=len(names),
            )


class DecimalFormat:
    """A table's number format: `explicit_mark`, or else the decimal mark of `sample_cells`."""

    def __init__(self, explicit_mark: str | None, sample_cells: Iterable[str]) -> None:
        self._is_explicit = explicit_mark is not None
        unambiguous_marks = {
            mark
            for cell in sample_cells
            for mark, other_mark in _OTHER_MARK.items()
            if mark in cell
            and _NUMBER_PATTERNS[mark].fullmatch(cell)
            and not _NUMBER_PATTERNS[other_mark].fullmatch(cell)
        }
        inferred_mark = unambiguous_marks.pop() if len(unambiguous_marks) == 1 else None
        self._mark = explicit_mark or inferred_mark

    def may_need_normalization(self, text: str, delimiter: str) -> bool:
        """Return False only if `normalize_number` would change no cell of the rows in `text`."""
        if self._mark == "," or (delimiter != "," and "," in text):
            return True
        has_separator = " " in text or "'" in text or not text.isascii()
        return has_separator and bool(_DIGIT_GROUP.search(text))

    def normalize_number(self, cell: str) -> str:
        """Rewrite a number in the form 1234.5, and return any other cell unchanged.

        Raise `ValueError` if the number's decimal mark is ambiguous.
        """
        mark = self._mark
        if mark == "," and _SIMPLE_COMMA_NUMBER.fullmatch(cell):
            return cell.replace(",", ".")
        numbers_by_mark = {
            candidate: cell.translate(_NORMALIZATION_TABLES[candidate])
            for candidate, pattern in _NUMBER_PATTERNS.items()
            if pattern.fullmatch(cell)
        }
        if not numbers_by_mark:
            return cell
        # Among decimal commas, "1.234" may be 1234, or a cell that was typed with a decimal point.
        is_ambiguous = mark == "," and not self._is_explicit and "." in cell and "," not in cell
        if mark is not None and mark in numbers_by_mark and not is_ambiguous:
            return numbers_by_mark[mark]
        if mark is None and "," not in cell:
            return numbers_by_mark.get(".", cell)
        if len(numbers_by_mark) == 1 and not self._is_explicit:
            return numbers_by_mark.popitem()[1]
        raise ValueError(
            f"is {format_value(cell)}, whose decimal mark is ambiguous; set it with --decimal"
        )


class TableParser:
    """Converts a table's rows to raw records, as its header and a sample of its rows indicate."""

    def __init__(self, header: Row, sample_rows: Sequence[Row], options: ReadOptions) -> None:
        header_line, header_cells = header
        names = [cell.strip() for cell in header_cells]
        if _has_row_names(len(names), [cells for _, cells in sample_rows]):
            names.insert(0, "")
        # A row may omit the unnamed columns at the end.
        self._min_width = _get_filled_width(names)
        self.column_names = [name or f"Unnamed: {index}" for index, name in enumerate(names)]
        _check_unique_names(self.column_names, header_line)
        self._numeric_indices = [
            index
            for index, name in enumerate(names)
            if name and normalize_name(name) not in options.string_fields
        ]
        numeric_cells = (
            cells[index]
            for _, cells in sample_rows
            for index in self._numeric_indices
            if index < len(cells)
        )
        self.decimal_format = DecimalFormat(options.decimal_mark, numeric_cells)
        # A keyword marks a row of totals, unless it is an ordinary value of the first column.
        self._total_keywords: frozenset[str] = frozenset()
        if self._numeric_indices and normalize_name(names[0]) != options.label_field:
            first_column = {normalize_name(cells[0]) for _, cells in sample_rows[:-1]}
            self._total_keywords = _TOTAL_KEYWORDS - first_column
        self._units_line = _find_units_line(sample_rows, self._numeric_indices)

    def is_total_row(self, first_cell: str) -> bool:
        return first_cell.strip(" :").lower() in self._total_keywords

    def parse_rows(self, rows: Iterable[Row]) -> Iterator[DecodedRecord]:
        """Yield each row as a record of strings by column name, or as an error."""
        names, decimal_format = self.column_names, self.decimal_format
        for line, cells in rows:
            if line == self._units_line:
                continue
            try:
                if self._total_keywords and self.is_total_row(cells[0]):
                    raise RecordError(f"{format_value(cells[0])} starts a row of totals; remove it")
                if len(cells) != len(names):
                    self._resize_row(cells)
                if self._numeric_indices and decimal_format.may_need_normalization(
                    "|".join(cells), "|"
                ):
                    self._normalize_numbers(cells)
                yield line, dict(zip(names, cells))  # noqa: B905
            except RecordError as error:
                yield line, error

    def _resize_row(self, cells: list[str]) -> None:
        """Add or remove empty cells at the end, so that the row is as wide as the header."""
        width = len(self.column_names)
        if len(cells) < self._min_width or _get_filled_width(cells) > width:
            raise RecordError(f"the row has {len(cells)} cells, but the header has {width}")
        cells[width:] = [""] * (width - len(cells))

    def _normalize_numbers(self, cells: list[str]) -> None:
        for index in self._numeric_indices:
            try:
                cells[index] = self.decimal_format.normalize_number(cells[index])
            except ValueError as error:
                raise RecordError(f"{format_value(self.column_names[index])} {error}") from None


def _is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER_PATTERNS.values())


def _get_filled_width(cells: list[str]) -> int:
    """Return the number of cells without the blank ones at the end."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def _check_unique_names(names: list[str], line: int) -> None:
    seen_names: set[str] = set()
    for name in names:
        if normalize_name(name) in seen_names:
            raise FormatError(f"two columns have the name {format_value(name)}", line)
        seen_names.add(normalize_name(name))


def _is_units_row(cells: list[str], label_field: str) -> bool:
    has_unit = any(cell.strip().startswith(("-", "[", "(", "°")) for cell in cells)
    return has_unit and not any(
        _is_number(cell) or normalize_name(cell) == label_field for cell in cells
    )


def _find_units_line(sample_rows: Sequence[Row], numeric_indices: list[int]) -> int | None:
    """Return the first row's line if it holds units: no number, and no value of the other rows."""
    if len(sample_rows) < 3:
        return None
    (line, first_cells), *other_rows = sample_rows
    second_cells = other_rows[0][1]
    precedes_number = any(
        index < len(second_cells) and _is_number(second_cells[index]) for index in numeric_indices
    )
    other_values = {cell.strip() for _, cells in other_rows for cell in cells} - {"", "-"}
    is_data = any(_is_number(cell) or cell.strip() in other_values for cell in first_cells)
    return line if precedes_number and not is_data else None


def _has_row_names(header_width: int, rows: list[list[str]]) -> bool:
    """Detect R's `write.table`, which starts each row but the header with a number or a name."""
    if set(map(len, rows)) != {header_width + 1} or not any(cells[-1].strip() for cells in rows):
        return False
    first_column = [cells[0].strip() for cells in rows]
    if first_column == [str(number + 1) for number in range(len(rows))]:
        return True
    # Other numbers in that column may be the integer parts of values with decimal commas.
    is_unique = len(set(first_column)) == len(first_column) > 1
    return is_unique and not any(map(_is_number, first_column))
