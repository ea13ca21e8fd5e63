"""Progress bars on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neurogauge.runtime.processes import is_follower
from neurogauge.runtime.text import printable


@contextmanager
def progress_bar(label: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar. The bar leaves no trace when it ends."""
    if not shown or is_follower():
        yield lambda _: None
        return

    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda steps: bar.advance(task, steps)
