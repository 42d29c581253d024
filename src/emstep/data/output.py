"""Writing a file so that nothing is ever lost."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from emstep.errors import DataError


def write_atomically(
    path: str | os.PathLike[str], data: bytes, *, never: Iterable[Any] = ()
) -> None:
    """Replace `path` whole or not at all. It must not be one of the paths among `never`."""
    target = Path(path).resolve()
    for source in never:
        is_path = isinstance(source, (str, os.PathLike)) and os.path.exists(source)
        if is_path and target.exists() and target.samefile(source):
            raise DataError(f"{os.fspath(path)!r} is an input, and will not be written over.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
