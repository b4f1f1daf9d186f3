"""A progress bar for long commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from calibrant.cli.console import console


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """Gives a function to call with a stage's name and its share done, if known. Only a terminal shows it."""
    from rich.progress import Progress, TaskID

    terminal = console(stderr=True)
    stages: dict[str, TaskID] = {}
    with Progress(console=terminal, transient=True, disable=not terminal.is_terminal) as bar:

        def report(stage: str, share: float | None) -> None:
            if stage not in stages:
                for finished in stages.values():
                    bar.update(finished, visible=False)
                stages[stage] = bar.add_task(stage, total=None if share is None else 1)
            bar.update(stages[stage], completed=share)

        yield report
