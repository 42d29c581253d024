"""A fit as text, pictures and a page."""

from typing import Any

from emstep.report.summary import summarise


class Showing:
    def summary(self: Any) -> str:
        """Describe the fit in words and aligned tables."""
        return summarise(self, self._fitted(), self._outcome)
