"""Writing a file so that nothing is ever lost."""

import os
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from emstep.errors import DataError


def check_output(path: str | os.PathLike[str], *, never: Iterable[Any] = ()) -> Path:
    """Return the file that `path` means, if it can be written and is none of the inputs.

    Among `never`, the paths count, and "-" is the file behind standard input.
    """
    name, target = os.fspath(path), Path(path).expanduser()
    if target.is_dir() or name.endswith(("/", os.sep)):
        raise DataError(f"{name!r} is a folder. Give the name of a file to write.")
    if target.exists() and not target.is_file():
        return target  # A device or a pipe.
    target = target.resolve()
    for source in never:
        if isinstance(source, (str, os.PathLike)):
            with suppress(OSError):
                found = os.stat(0 if source == "-" else os.path.expanduser(source))
                places = target, *target.parents  # A file in a folder of data is an input too.
                if any(os.path.samestat(found, place.stat()) for place in places):
                    raise DataError(f"{name!r} is an input, and will not be written over.")
    if not target.parent.is_dir():
        raise DataError(f"{name!r} cannot be written, because its folder does not exist.")
    if not all(os.access(own, os.W_OK) for own in (target.parent, target) if own.exists()):
        raise DataError(f"{name!r} cannot be written, because it or its folder is read-only.")
    return target


def write_atomically(
    path: str | os.PathLike[str], data: bytes | Iterable[bytes], *, never: Iterable[Any] = ()
) -> None:
    """Replace `path` whole or not at all. It must not be one of the paths among `never`."""
    target, blocks = check_output(path, never=never), [data] if isinstance(data, bytes) else data
    if target.exists() and not target.is_file():
        with target.open("wb") as stream:
            stream.writelines(blocks)
        return
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines(blocks)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
