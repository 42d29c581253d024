"""A fitted model as one JSON file, which holds no rows and names no code."""

import hashlib
import json
import os
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

import emstep
from emstep.data.output import write_atomically
from emstep.errors import DataError
from emstep.estimators.saving import results, schema, values
from emstep.executors.threads import Workers

MAX_BYTES = 250_000_000
_FORMAT = "emstep model"


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to `path`, whole or not at all, and never over its own data."""
    estimator._fitted()
    try:
        body = values.encode(results.write(estimator))
        head = {"format": _FORMAT, "version": schema.VERSION, "written_by": emstep.__version__}
        content = (_laid_out(head | {"checksum": _checksum(body)} | body) + "\n").encode()
        _check_size(len(content))
        _build(body)  # A file that would not load is better refused now.
    except ValueError as error:
        raise DataError(f"The model cannot be saved: {str(error).rstrip('.')}.") from error
    write_atomically(path, content, never=(estimator._training or ())[:1])


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that an estimator's `save` wrote. No code in the file is run.

    Args:
        path: The JSON file.

    Returns:
        The fitted estimator. It holds no rows, so methods that need them take the data again.

    Raises:
        DataError: The file is damaged, inconsistent, too large, or from a later release.
        OSError: The file cannot be opened.
    """
    try:
        _check_size(size := os.stat(path).st_size)
        with open(path, "rb") as file:
            return _read(file.read((size or MAX_BYTES) + 1))  # A pipe has no size.
    except ValueError as error:
        reason = str(error).rstrip(".")
        raise DataError(f"{os.fspath(path)} cannot be loaded: {reason:.400}.") from error


def _read(content: bytes) -> Any:
    _check_size(len(content))
    try:
        body = msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ValueError(f"it is damaged, or is not a saved model ({error})") from error
    if not isinstance(body, dict) or body.pop("format", None) != _FORMAT:
        raise ValueError("it is not a model that emstep saved")
    _check_version(body.pop("version", None))
    body.pop("written_by", None)
    if (checksum := body.pop("checksum", None)) is None:
        # The file was edited, so what was worked out from its parameters may no longer hold.
        return _build(body | {"estimates": {}, "identifiability": None})
    with suppress(RecursionError):
        if checksum == _checksum(body):
            return _build(body)
    raise ValueError("its contents do not match their checksum. If you edited it, delete that")


def _build(body: dict[str, Any]) -> Any:
    try:
        with np.errstate(all="ignore"), Workers(1):
            return results.read(msgspec.convert(values.decode(body), schema.File))
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # A constructor that is given the wrong thing may raise anything.
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"it is damaged: {reason}") from error


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")


def _check_version(version: Any) -> None:
    if type(version) is not int or version < 1:
        raise ValueError(f"it is damaged: its version is {version!r:.40}")
    if version > schema.VERSION:
        raise ValueError(
            f"it is in version {version} of the format, which is newer than the version "
            f"{schema.VERSION} that emstep {emstep.__version__} reads. Upgrade emstep"
        )


def _checksum(body: Any) -> str:
    """Digest the contents and not the bytes, so that a change of layout does no harm."""
    text = json.dumps(body, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _laid_out(value: Any, indent: str = "\n") -> str:
    """Give each field a line, but keep an array of numbers on one."""
    inner = indent + " "
    if isinstance(value, dict) and value:
        fields = (f"{_laid_out(key)}: {_laid_out(item, inner)}" for key, item in value.items())
        return "{" + inner + f",{inner}".join(fields) + indent + "}"
    if isinstance(value, list) and value and all(_is_record(item) for item in value):
        return "[" + ", ".join(_laid_out(item, indent) for item in value) + "]"
    return msgspec.json.encode(value).decode()


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and len(value) > 1
