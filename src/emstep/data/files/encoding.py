"""Text in any encoding, as UTF-8."""

import codecs

import pyarrow as pa

from emstep.errors import DataError

# Left to choose among all code pages, a detector takes short Western text for other scripts.
_LIKELY = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_BLOCK = 1 << 16


def to_utf8(content: bytes, encoding: str | None, notes: list[str]) -> bytes:
    if encoding is None:
        sample = _first_beyond_ascii(content)
        if not sample:
            return content
        encoding = _detect(sample, notes)
    try:
        if encoding == "utf-8":
            # Checks the bytes in place, where decoding would copy them.
            offsets = pa.array([0, len(content)], pa.int32()).buffers()[1]
            pa.StringArray.from_buffers(1, offsets, pa.py_buffer(content)).validate(full=True)
        else:
            content = content.decode(encoding).encode()
    except (LookupError, ValueError) as error:
        raise DataError(
            f"The file is not text in {encoding}. Give the right --encoding."
        ) from error
    return content.removeprefix(codecs.BOM_UTF8)


def _first_beyond_ascii(content: bytes) -> bytes:
    """The part that can tell the encoding. A large file's first accent may come late."""
    for start in range(0, len(content), _BLOCK):
        block = content[start : start + _BLOCK]
        if not block.isascii() or b"\0" in block:
            return content[start : start + 2 * _BLOCK]
    return b""


def _detect(sample: bytes, notes: list[str]) -> str:
    import chardet

    encoding = chardet.detect(sample, include_encodings=_LIKELY)["encoding"]
    if encoding is None:
        raise DataError(
            "The file is not text, nor another format that can be read. If it is text, give "
            "--encoding."
        )
    if encoding == "Windows-1252":
        notes.append("Read the text as Windows-1252; if letters look wrong, give --encoding.")
    return encoding
