"""Arrow columns of text. A look at their bytes is far quicker than a look at each cell."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

matches = pc.match_substring_regex


def as_text(cells: pa.ChunkedArray, decimal: str = ".") -> pa.ChunkedArray:
    """Return any column as text, with numbers in the fewest digits that give them back."""
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:
        values = [None if value is None else str(value) for value in cells.to_pylist()]
        return pa.chunked_array([values], pa.string())
    return swap_marks(text) if decimal == "," and pa.types.is_floating(cells.type) else text


def joined(chunk: pa.StringArray) -> bytes:
    """Return the bytes of all cells, end to end."""
    if not len(chunk):
        return b""
    _, offsets, text = chunk.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
    return bytes(text[start:stop])


def holds(cells: pa.ChunkedArray, characters: str) -> bool:
    """Whether any cell has any of these ASCII characters."""
    return any(byte in text for text in map(joined, cells.chunks) for byte in characters.encode())


def swap_marks(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turn commas into points, and points into commas."""

    def swapped(chunk: pa.StringArray) -> pa.StringArray:
        validity, offsets, text = pa.concat_arrays([chunk]).buffers()  # A slice's own bytes.
        text = pa.py_buffer(bytes(text).translate(bytes.maketrans(b",.", b".,")))
        return pa.StringArray.from_buffers(len(chunk), offsets, text, validity)

    return pa.chunked_array(list(map(swapped, cells.chunks)), pa.string())


def any_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(matches(cells, pattern)).as_py())


def distinct(cells: pa.ChunkedArray) -> pa.DictionaryArray:
    """Return the distinct cells, with each row's place among them."""
    return pc.dictionary_encode(cells).combine_chunks()
