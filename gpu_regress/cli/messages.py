"""Everything that goes to standard error: progress, warnings and the one message of a failure."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from gpu_regress.errors import RegressError
from gpu_regress.report.wording import printable

MISTAKE, FAILURE = 2, 1
_SECONDS_BETWEEN_LINES = 5
_MANY_ROWS = 10**6  # a stage with fewer rows is too quick to announce


class Messages(logging.Handler):
    """Shows the package's log: a bar on a terminal, and plain lines anywhere else."""

    def __init__(self, quiet: bool) -> None:
        super().__init__()
        self.quiet = quiet
        self.warnings: list[str] = []
        self._bar: Any = None
        self._stage: Any = None
        self._shown_at = time.monotonic()

    def __call__(self, text: str, always: bool = False) -> None:
        self.clear()
        if always or not self.quiet:
            print(*map(printable, text.split("\n")), sep="\n", file=sys.stderr, flush=True)

    def warn(self, message: Warning | str, *_: Any) -> None:
        if str(message) not in self.warnings:
            self.warnings.append(str(message))
            self(f"Warning: {message}", always=True)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def emit(self, record: logging.LogRecord) -> None:
        stage = getattr(record, "stage", None)
        if self.quiet or (stage is None and record.levelno < logging.WARNING):
            return
        if stage is None:
            self(record.getMessage())
        elif sys.stderr.isatty():
            self._draw(stage)
        elif (stage is not self._stage and stage.total >= _MANY_ROWS) or (
            0 < stage.done < stage.total
            and time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES
        ):
            share = f": {stage.done / stage.total:.0%}" if stage.done else ""
            self(f"{stage.name}{share}")
            self._shown_at = time.monotonic()
        self._stage = stage or self._stage

    def _draw(self, stage: Any) -> None:
        from rich.console import Console
        from rich.progress import Progress

        if self._bar is None or stage is not self._stage:
            self.clear()
            self._bar = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bar.add_task(stage.name, total=None)
            self._bar.start()
        if stage.done:  # until then the bar only pulses
            self._bar.update(self._bar.task_ids[0], completed=stage.done, total=stage.total)


def explain(error: BaseException) -> str | None:
    """One line for a failure that is not a defect of ours."""
    if isinstance(error, MemoryError):
        return "Out of memory. Pass a smaller --memory, so that more is spilled to disk."
    if isinstance(error, OSError):
        return f"{error.strerror or error}" + (f": {error.filename}" if error.filename else "")
    return str(error) if isinstance(error, RegressError) else None


@contextmanager
def messages(quiet: bool) -> Iterator[Messages]:
    """Run a command, turning what it raises into a message and an exit status."""
    say, log = Messages(quiet), logging.getLogger("gpu_regress")
    level = log.level
    log.addHandler(say)
    log.setLevel(logging.DEBUG)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("always", category=UserWarning, module="gpu_regress")
            warnings.showwarning = say.warn  # type: ignore[assignment]
            yield say
            sys.stdout.flush()
    except KeyboardInterrupt:
        say("Interrupted.", always=True)
        raise typer.Exit(FAILURE) from None
    except BrokenPipeError:  # the reader has stopped, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RegressError, OSError, MemoryError) as error:
        say(f"Error: {explain(error)}", always=True)
        raise typer.Exit(MISTAKE if isinstance(error, RegressError) else FAILURE) from None
    finally:
        say.clear()
        log.removeHandler(say)
        log.setLevel(level)
