"""Spreadsheets: xlsx, xlsb, xls and ods."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, NamedTuple
lazy import zipfile

lazy from python_calamine import CalamineError, CalamineWorkbook

from ..records import DecodedRecord, FormatError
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

#: A sheet is loaded entirely, and takes several times the size of its XML in memory.
MAX_WORKBOOK_BYTES = 2**29


class _SheetTable(NamedTuple):
    #: The sheet with the greatest rank is the most likely to hold the records.
    rank: tuple[bool, ...]
    header: Row
    rows: Iterator[Row]


def read_workbook(file: IO[bytes], options: ReadOptions) -> Iterator[DecodedRecord]:
    """Yield the rows of the sheet `options.sheet_name`, or else of the one that holds a table."""
    _check_uncompressed_size(file)
    file.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(file)
        if options.sheet_name not in (None, *workbook.sheet_names):
            raise FormatError(
                f"the workbook has no sheet {options.sheet_name!r}; it has {workbook.sheet_names}"
            )
        names = [options.sheet_name] if options.sheet_name else workbook.sheet_names
        tables = {
            name: table
            for name in names
            if (table := _find_table(_iter_rows(workbook, name), options))
        }
    except CalamineError as error:
        raise FormatError(f"the file is not a readable spreadsheet ({error})") from None
    if not tables:
        raise FormatError(NO_HEADER_ERROR)
    best_rank = max(table.rank for table in tables.values())
    best_names = [name for name, table in tables.items() if table.rank == best_rank]
    if len(best_names) > 1:
        raise FormatError(f"the sheets {best_names} hold tables; choose one with --sheet")
    _, header, rows = tables[best_names[0]]
    sample_rows = list(islice(rows, SAMPLE_ROWS))
    yield from TableParser(header, sample_rows, options).parse_rows(chain(sample_rows, rows))


def _check_uncompressed_size(file: IO[bytes]) -> None:
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK_BYTES:
            raise FormatError(
                f"the workbook has {size:,} bytes uncompressed, and the limit is "
                f"{MAX_WORKBOOK_BYTES:,}; save it as CSV"
            )


def _find_table(rows: Iterator[Row], options: ReadOptions) -> _SheetTable | None:
    first_rows = list(islice(rows, HEADER_SEARCH_LINES))
    if options.column_names and first_rows:
        return _SheetTable((), (0, list(options.column_names)), chain(first_rows, rows))
    best = max(iter_header_candidates(first_rows, options.label_field), default=None)
    if best is None:
        return None
    header, *data_rows = [row for row in first_rows if row[0] >= best.line]
    rank = best.names_label, best.has_several_columns, best.precedes_data
    return _SheetTable(rank, header, chain(data_rows, rows))


def _iter_rows(workbook: CalamineWorkbook, sheet_name: str) -> Iterator[Row]:
    """Yield a sheet's non-blank rows, with their cells as text."""
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
    for line, values in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        cells = [
            str(int(value) if type(value) is float and value.is_integer() else value)
            for value in values
        ]
        if not is_blank_row(cells):
            yield line, cells
