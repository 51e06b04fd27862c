"""The progress bar for the first fetch of a program."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from perdure.cli.render.output import err


@contextmanager
def fetch_progress() -> Iterator[Callable[[str, int, int | None], None]]:
    """An `on_progress` for `service.ensure`. Nothing is drawn until it is first called."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
    bar = Progress(*columns, console=err, transient=True, redirect_stdout=False)

    def update(description: str, done: int, total: int | None) -> None:
        if not bar.tasks:
            bar.add_task(description, total=total)
            if err.is_terminal:
                drawing.enter_context(bar)
            else:
                err.print(f"{description}, this once.")
        bar.update(bar.task_ids[0], description=description, completed=done, total=total)

    with ExitStack() as drawing:
        yield update
