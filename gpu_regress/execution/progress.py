"""Telling whoever listens how far long work has come."""

import logging

log = logging.getLogger("gpu_regress.progress")


class Stage:
    """One pass over the rows. Each log record carries it as `stage`."""

    def __init__(self, name: str, total: int) -> None:
        self.name, self.total, self.done = name, total, 0
        self.advance(0)

    def advance(self, n_rows: int) -> None:
        self.done += n_rows
        self.total = max(self.total, self.done)  # the rows of a CSV file are only estimated
        log.debug("%s: %d of %d", self.name, self.done, self.total, extra={"stage": self})
