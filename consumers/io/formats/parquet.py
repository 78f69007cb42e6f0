"""Parquet files."""

from collections.abc import Iterator
from typing import IO

lazy import pyarrow
lazy from pyarrow.parquet import ParquetFile

from ..batches import ArrowBatch
from ..records import DecodedRecord, FormatError

# The approximate size of a chunk, which bounds memory however wide the rows are.
_CHUNK_BYTES = 2**20
# A file's metadata gives the sizes of encoded values. Decoded, they take at least this much.
_MIN_CELL_BYTES = 8
_MIN_ROW_BYTES = 64


def read_parquet(file: IO[bytes]) -> Iterator[DecodedRecord | tuple[int, ArrowBatch]]:
    """Yield chunks of rows or, if columns are nested, single rows. Rows are numbered from 1."""
    try:
        parquet_file = ParquetFile(file)
        metadata = parquet_file.metadata
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        total_bytes = sum(row_group.total_byte_size for row_group in row_groups)
        row_bytes = max(
            total_bytes // max(metadata.num_rows, 1),
            _MIN_CELL_BYTES * metadata.num_columns,
            _MIN_ROW_BYTES,
        )
        chunk_rows, row_number = max(_CHUNK_BYTES // row_bytes, 1), 1
        for batch in parquet_file.iter_batches(chunk_rows, use_threads=False):
            if any(map(pyarrow.types.is_nested, batch.schema.types)):
                yield from enumerate(batch.to_pylist(maps_as_pydicts="lossy"), row_number)
            else:
                yield row_number, ArrowBatch(batch)
            row_number += len(batch)
    except (pyarrow.ArrowException, OSError) as error:
        raise FormatError(f"the Parquet file is corrupt ({error})") from None
