"""What the engine needs from the place where the data lives."""

from collections.abc import Callable
from typing import Any, Protocol


class Executor(Protocol):
    def total(self, function: Callable[[Any], Any]) -> Any:
        """Return the sum of `function(chunk)` over all chunks, added in a fixed order."""
