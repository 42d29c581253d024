"""The file that holds a long fit's journal."""

import io
import os
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from emstep.arrays import Array
from emstep.data.output import write_atomically
from emstep.engine.journal import Journal
from emstep.errors import DataError

_MARK = "emstep checkpoint 1"
_PATIENCE = 20  # Writing may take this small a part of the fit's time.


@contextmanager
def journal_at(path: str | os.PathLike[str] | None) -> Iterator[Journal | None]:
    """Yield a journal that is kept in a file, which is removed once the fit has finished."""
    if path is None:
        yield None
        return
    entries, due = _read(Path(path)) if os.path.exists(path) else {}, 0.0

    def write() -> None:
        nonlocal due
        if (began := time.monotonic()) < due:
            return
        sizes = [len(vector) for vector in entries.values()]
        values = np.concatenate([(), *entries.values()])
        np.savez(file := io.BytesIO(), mark=_MARK, keys=list(entries), sizes=sizes, values=values)
        write_atomically(path, file.getvalue())
        due = began + _PATIENCE * (time.monotonic() - began)

    write()  # A folder that cannot be written to should fail now, and not hours from now.
    yield Journal(entries, write)
    os.remove(path)


def _read(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            if saved["mark"] == _MARK:
                vectors = np.split(saved["values"], np.cumsum(saved["sizes"], dtype=np.intp))
                return dict(zip(saved["keys"].tolist(), vectors[:-1], strict=True))
    except (KeyError, OSError, ValueError, zipfile.BadZipFile):
        pass
    raise DataError(f"{str(path)!r} is no checkpoint, or a damaged one. It was left as it is.")
