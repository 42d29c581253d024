"""A progress bar on standard error, for fits that last long enough to need one."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 5.0  # Where standard error is a file or a pipe.


@contextmanager
def progress_bar() -> Iterator[Callable[[float, float], None]]:
    """Yield a listener for the engine. The search sets its own length, so the bar has no end."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task, due = bar.add_task("", total=None), time.monotonic() + _QUIET_SECONDS
    with ExitStack() as stack:

        def show(passes: float, log_likelihood: float) -> None:
            nonlocal due
            if (now := time.monotonic()) < due:
                return
            text = f"Fitting: pass {passes:,.0f}, log-likelihood {log_likelihood:,.2f}"
            due = now + (0.1 if console.is_terminal else _SECONDS_BETWEEN_LINES)
            if not console.is_terminal:
                console.out(text, highlight=False)
                return
            bar.update(task, description=text)
            if not bar.live.is_started:
                stack.enter_context(bar)

        yield show
