"""A progress bar on standard error, for fits that last long enough to need one."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 5.0  # Where standard error is a file or a pipe.


@contextmanager
def progress_bar() -> Iterator[Callable[[float, float], None]]:
    """Yield a listener for the engine. The search sets its own length, so the bar has no end."""
    due = time.monotonic() + _QUIET_SECONDS
    with ExitStack() as stack:
        started = cache(lambda: _start(stack))

        def show(passes: float, log_likelihood: float) -> None:
            nonlocal due
            if (now := time.monotonic()) < due:
                return
            bar = started()
            text = f"Fitting: pass {passes:,.0f}, log-likelihood {log_likelihood:,.2f}"
            due = now + (0.1 if bar.console.is_terminal else _SECONDS_BETWEEN_LINES)
            if bar.console.is_terminal:
                bar.update(bar.task_ids[0], description=text, refresh=True)
            else:
                bar.console.out(text, highlight=False)

        yield show


def _start(stack: ExitStack) -> Any:
    """Rich is imported only now, since most fits are over before they would show anything."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task("", total=None)
    return stack.enter_context(bar) if bar.console.is_terminal else bar
