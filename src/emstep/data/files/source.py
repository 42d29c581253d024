"""A path or standard input, as unpacked bytes."""

import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from emstep.data.files.limits import check_limit
from emstep.errors import DataError

PARQUET, NPY = b"PAR1\x15", b"\x93NUMPY"


def begins_with(path: Path, mark: bytes) -> bool:
    with suppress(OSError):  # `read_bytes` says what is wrong.
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(mark)) == mark
    return False


def read_bytes(source: str | Path) -> bytes:
    if source == "-" and sys.stdin.isatty():
        raise DataError("Nothing is piped in.")
    try:
        content = _read_stream(sys.stdin.buffer) if source == "-" else _read_path(source)
    except OSError as error:
        raise DataError(f"The file cannot be opened: {error.strerror}.") from error
    if content.startswith(b"\x1f\x8b"):
        with damage_reported("gzip"), gzip.open(io.BytesIO(content)) as stream:
            content = _read_stream(stream)
    if not content:
        raise DataError("The file is empty.")
    return content


@contextmanager
def damage_reported(kind: str) -> Iterator[None]:
    """Turn a library's complaint into a DataError. Each has its own unlisted set of exceptions."""
    try:
        yield
    except (DataError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise DataError(
            f"The file is damaged, or is not a readable {kind} file: {error}"
        ) from error


def _read_path(name: str | Path) -> bytes:
    if (path := Path(name).expanduser()).is_dir():
        raise DataError("This is a folder, not a file.")
    check_limit("bytes", path.stat().st_size)
    with path.open("rb") as stream:
        # A named pipe does not know its size.
        return stream.read() if path.is_file() else _read_stream(stream)


def _read_stream(stream: BinaryIO | gzip.GzipFile) -> bytes:
    content = io.BytesIO()
    while block := stream.read(1 << 20):
        content.write(block)
        check_limit("bytes", content.tell())
    return content.getvalue()
