"""What goes on around a running fit: progress, checkpoints and Ctrl-C."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from emstep.engine.problem import Meter
from emstep.estimators.common.checkpoint import journal_at


@contextmanager
def watched(
    meter: Meter,
    progress: AbstractContextManager[Callable[[float, float], None] | None],
    checkpoint: str | os.PathLike[str] | None,
) -> Iterator[None]:
    """Show and record the meter's passes. Ctrl-C comes out as `KeyboardInterrupt` from anywhere."""
    try:
        with progress as meter.listener, journal_at(checkpoint) as meter.journal:
            yield
    except SystemError as error:  # How Ctrl-C comes out of a compiled leaf.
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise
    finally:
        meter.listener = meter.journal = None
