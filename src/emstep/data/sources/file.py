"""What the sources that read a user's files have, so that commands can write the rows out."""

from abc import abstractmethod
from collections.abc import Iterator

import pyarrow as pa

from emstep.data.sources.base import Source


class FileSource(Source):
    separator: str | None = None
    decimal = "."

    @abstractmethod
    def cells(self, as_text: bool) -> Iterator[pa.Table]:
        """Give the parts of what `Contents.cells` gives for a file that is read whole."""
