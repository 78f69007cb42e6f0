"""CSV and TSV, in the dialects that spreadsheets, programs and people write."""

import csv
import io
import math
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import IO, Any, Self

lazy import pyarrow
lazy from pyarrow import csv as arrow_csv

from ..batches import ArrowBatch
from ..records import MAX_RECORD_BYTES, DecodedRecord, FormatError
from .tables import (
    HEADER_SEARCH_LINES,
    NO_HEADER_ERROR,
    SAMPLE_ROWS,
    ReadOptions,
    Row,
    TableParser,
    is_blank_row,
    iter_header_candidates,
)

_DELIMITERS = ",;\t|"  # in order of preference
# Enough for the names of `MAX_FIELDS` columns.
_MAX_HEADER_CHARACTERS = 2**21
# While a cell is parsed, each of its characters takes up to eight bytes.
_MAX_CELL_CHARACTERS = MAX_RECORD_BYTES // 2
# A row that spans more lines has an unclosed quote.
_MAX_ROW_LINES = 1_000_000
# pyarrow is no faster with larger blocks.
_BLOCK_CHARACTERS = 2**19
# A cell that spans this many lines, each shaped like a row, is the result of a stray quote.
_MIN_STRAY_QUOTE_LINES = 8


def read_delimited(
    text: IO[str], options: ReadOptions
) -> Iterator[DecodedRecord | tuple[int, ArrowBatch]]:
    """Yield rows singly, or in chunks that have one row a line, each with its first line number."""
    csv.field_size_limit(_MAX_CELL_CHARACTERS)
    reader = _LineReader(text)
    first_block = reader.peek_block()
    if not first_block.strip():
        return
    first_lines = list(islice(io.StringIO(first_block, newline=""), HEADER_SEARCH_LINES))
    reader.delimiter, title_line_count = _find_header(first_lines, options)
    deque(islice(reader, title_line_count), maxlen=0)
    rows = reader.iter_rows()
    header = (0, list(options.column_names)) if options.column_names else next(rows)
    reader.column_count = len(header[1])
    sample_rows = list(islice(rows, SAMPLE_ROWS))
    parser = TableParser(header, sample_rows, options)
    yield from parser.parse_rows(sample_rows)
    # pyarrow is many times faster, but for a small file its import would take longer than it saves.
    use_arrow = len(first_block) >= _BLOCK_CHARACTERS
    while block := reader.peek_block():
        first_line = reader.line_count + 1
        if use_arrow and (chunk := _parse_with_arrow(block, reader.delimiter, parser)):
            yield first_line, chunk
            reader.skip_block(len(chunk))
        elif block_rows := _parse_single_line_rows(block, reader.create_dialect()):
            numbered_rows = enumerate(block_rows, first_line)
            yield from parser.parse_rows(row for row in numbered_rows if not is_blank_row(row[1]))
            reader.skip_block(len(block_rows))
        else:
            yield from parser.parse_rows(reader.iter_rows(len(block)))


def _find_header(lines: list[str], options: ReadOptions) -> tuple[str, int]:
    """Return the delimiter, and the number of lines, such as titles, that precede the header."""

    def split_lines(delimiter: str) -> list[Row]:
        rows = (
            next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter)) for line in lines
        )
        return [(index, cells) for index, cells in enumerate(rows) if not is_blank_row(cells)]

    def count_matching_rows(delimiter: str) -> int:
        return sum(len(cells) == len(options.column_names) for _, cells in split_lines(delimiter))

    if options.column_names:
        return max(_DELIMITERS, key=count_matching_rows), 0
    candidates = [
        (candidate, delimiter)
        for delimiter in _DELIMITERS
        for candidate in iter_header_candidates(split_lines(delimiter), options.label_field)
        # A header has a single column only if it contains none of the delimiters.
        if candidate.has_several_columns or set(_DELIMITERS).isdisjoint(lines[candidate.line])
    ]
    if not candidates:
        raise FormatError(NO_HEADER_ERROR)
    header, delimiter = max(candidates, key=itemgetter(0))
    return delimiter, header.line


def _parse_single_line_rows(block: str, dialect: Any) -> list[list[str]] | None:
    """Return the rows of `block`, or None unless each is one valid line."""
    reader = csv.reader(io.StringIO(block, newline=""), dialect)
    try:
        rows = list(reader) if len(block) <= _MAX_CELL_CHARACTERS else []
    except csv.Error:
        return None
    return rows if len(rows) == reader.line_num else None


def _parse_with_arrow(block: str, delimiter: str, parser: TableParser) -> ArrowBatch | None:
    """Return the rows of `block`, or None if any is quoted, blank or needs `parser`.

    pyarrow reports no line numbers and accepts stray quotes, so it parses no other blocks.
    """
    if '"' in block or len(block) > _MAX_CELL_CHARACTERS:
        return None
    if parser.decimal_format.may_need_normalization(block, delimiter):
        return None
    last_line = block[-1000:].rstrip().rpartition("\n")[2]
    if parser.is_total_row(last_line.partition(delimiter)[0]):
        return None
    names = parser.column_names
    try:
        table = arrow_csv.read_csv(
            pyarrow.py_buffer(block.encode()),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=4 * len(block) + 1, column_names=names
            ),
            arrow_csv.ParseOptions(delimiter=delimiter, quote_char=False, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.string())),
        )
    except pyarrow.ArrowInvalid:
        return None
    (batch,) = table.to_batches()
    for index in (0, len(names) // 2, len(names) - 1):
        if all(map(str.strip, batch.column(index).to_pylist())):  # then no row is blank
            return ArrowBatch(batch)
    return None


class _LineReader:
    """An iterator over a text's lines, which counts them and can look ahead by a block."""

    def __init__(self, text: IO[str]) -> None:
        self.delimiter = ","
        self.column_count = 0
        #: The number of lines consumed.
        self.line_count = 0
        self._text = text
        self._lookahead = io.StringIO(newline="")
        self._character_count = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        line = self._lookahead.readline() or self._text.readline(_MAX_CELL_CHARACTERS + 1)
        if not line:
            raise StopIteration
        self.line_count += 1
        self._character_count += len(line)
        if len(line) > _MAX_CELL_CHARACTERS:
            raise FormatError(
                f"the line is longer than {_MAX_CELL_CHARACTERS:,} characters", self.line_count
            )
        return line

    def peek_block(self) -> str:
        """Return the next complete lines, about `_BLOCK_CHARACTERS`, without consuming them."""
        block = self._lookahead.read()
        if len(block) < _BLOCK_CHARACTERS:
            block += self._text.read(_BLOCK_CHARACTERS - len(block))
            block += self._text.readline(_MAX_CELL_CHARACTERS + 1)
        self._lookahead = io.StringIO(block, newline="")
        return block

    def skip_block(self, line_count: int) -> None:
        """Consume the block that `peek_block` returned, which has `line_count` lines."""
        self._lookahead = io.StringIO()
        self.line_count += line_count

    def create_dialect(self) -> Any:
        skip_spaces = self.delimiter != "\t"
        reader = csv.reader((), delimiter=self.delimiter, strict=True, skipinitialspace=skip_spaces)
        return reader.dialect

    def iter_rows(self, max_characters: float = math.inf) -> Iterator[Row]:
        """Yield the non-blank rows that start within the next `max_characters`."""
        end, dialect = self._character_count + max_characters, self.create_dialect()
        for line in self:
            line_number = self.line_count
            try:
                cells = next(csv.reader([line], dialect))
            except csv.Error:
                cells = self._read_row_with_open_quote(line, dialect)
            if not is_blank_row(cells):
                yield line_number, cells
            if self._character_count >= end:
                return

    def _read_row_with_open_quote(self, line: str, dialect: Any) -> list[str]:
        """Read a row whose first line, `line`, has an unclosed or misplaced quote."""
        first_line = self.line_count
        # Many programs write TSV without quoting, so a cell's text may start with a quote.
        if self.delimiter == "\t" and self._is_complete_row(line):
            next_line = self._peek_line()
            if not next_line or self._is_complete_row(next_line):
                return line.rstrip("\r\n").split("\t")
        try:
            cells = next(csv.reader(chain([line], islice(self, _MAX_ROW_LINES)), dialect))
        except csv.Error as error:
            raise FormatError(f"a quote is misplaced or not closed ({error})", first_line) from None
        if (extra_line_count := self.line_count - first_line) >= _MIN_STRAY_QUOTE_LINES:
            longest_cell = io.StringIO(max(cells, key=len), newline="")
            if all(map(self._is_complete_row, islice(longest_cell, 1, extra_line_count))):
                raise FormatError(
                    f"a quote here and one on line {self.line_count} make one cell of the rows "
                    "between them; escape a literal quote by doubling it",
                    first_line,
                )
        return cells

    def _peek_line(self) -> str:
        offset = self._lookahead.tell()
        line = self._lookahead.readline()
        self._lookahead.seek(offset)
        return line or self.peek_block().partition("\n")[0]

    def _is_complete_row(self, line: str) -> bool:
        return 0 < line.count(self.delimiter) == self.column_count - 1 and not line[0].isspace()
