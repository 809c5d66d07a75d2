"""Time ours beside its peers, check that they agree, and print a Markdown row for each case.

A suite looks like this:

    def run(bench):
        if bench.wants("sorting"):
            values = np.random.default_rng(0).random(bench.scaled(1_000_000))
            ours = Entry("ours", lambda: np.sort(values))
            bench.compare("sorting", ours, Entry("sorted", lambda: sorted(values)), target=10)
            bench.figure("sorting: size", values.nbytes / 1e6, "MB", at_most=10)
"""

import gc
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

SLOW_SECONDS = 8.0  # a run this long is its own measurement: it is neither warmed nor repeated
REPEAT_SECONDS = 3.0  # no entry starts another repeat once its repeats have taken this long
TIMING_HEADER = ("Case", "Ours", "Fastest peer", "Its time", "Ratio", "Target", "Result", "Notes")
FIGURE_HEADER = ("Figure", "Measured", "Target", "Result")


@dataclass(frozen=True)
class Entry:
    """One way to do a case's work.

    Attributes:
        run: the timed work. If a peer's raises `ImportError`, it is listed as not installed.
        answer: turns what `run` returned into an array to compare, untimed. `None` for a
            yardstick that does different work.
        tolerance: how far a peer's answer may be from ours, relative to the typical value.
        share: the part of the work that a very slow peer is given. Its time is scaled up, and
            its answer is compared with the first rows of ours.
        prepare: untimed work before the first run, such as importing and warming a slow peer.
    """

    name: str
    run: Callable[[], Any]
    answer: Callable[[Any], Any] | None = np.asarray
    tolerance: float = 1e-7
    share: float = 1.0
    prepare: Callable[[], Any] = lambda: None


@dataclass
class Bench:
    """What a suite is given: the size to run at, and a place for its results.

    Attributes:
        scale: the share of full size. Targets are judged only at full size.
        only: run just the cases whose names contain this text.
        synchronize: called before the clock starts and stops, to wait for a device.
        peers: whether to run other tools at all.
        recorded: called after each result is added to `records`.
    """

    scale: float = 1.0
    only: str = ""
    repeats: int = 7
    synchronize: Callable[[], Any] = lambda: None
    peers: bool = True
    recorded: Callable[[], Any] = lambda: None
    records: list[dict[str, Any]] = field(default_factory=list)
    _suite: str = ""
    _header: tuple[str, ...] = ()

    def start(self, suite: str, title: str) -> None:
        self._suite, self._header = suite, ()
        print(f"\n## {title}", flush=True)

    def wants(self, case: str) -> bool:
        """Ask before building a case's data."""
        return self.only.casefold() in case.casefold()

    def scaled(self, count: int, least: int = 2) -> int:
        return max(least, round(count * self.scale))

    def compare(self, case: str, ours: Entry, *peers: Entry, target: float | None = None) -> float:
        """Report how many times faster `ours` is than its fastest peer. Returns our seconds."""
        notes = []
        first, answer = self._first_run(ours)
        timed = [(ours, first)]
        agrees = True
        for peer in peers if self.peers else ():
            try:
                first, theirs = self._first_run(peer)
            except ImportError:
                notes.append(f"{peer.name} is not installed")
                continue
            timed.append((peer, first))
            if answer is not None and theirs is not None:
                gap = distance(answer[: len(theirs)] if peer.share < 1 else answer, theirs)
                if not gap <= peer.tolerance:
                    agrees = False
                    notes.append(f"{peer.name} differs by {gap:.1e}")
            if peer.share < 1:
                notes.append(f"{peer.name} timed on {peer.share:.0%} of the work")
        seconds, *others = self._best_times(timed)
        ranked = sorted(zip(others, (peer.name for peer, _ in timed[1:]), strict=True))
        notes += [f"{name} {duration(taken)}" for taken, name in ranked[1:]]
        ratio = ranked[0][0] / seconds if ranked else None
        met = None if ratio is None or target is None else ratio >= target
        result = self._verdict(met) if agrees else "WRONG"
        peer_seconds = {name: taken for taken, name in ranked}
        self._record(case, result, seconds=seconds, peers=peer_seconds, ratio=ratio, target=target)
        against = (ranked[0][1], duration(ranked[0][0]), f"{ratio:.2f}×") if ranked else ("",) * 3
        goal = "" if target is None else f"{target:g}×"
        self._row(TIMING_HEADER, case, duration(seconds), *against, goal, result, "; ".join(notes))
        return seconds

    def figure(
        self,
        case: str,
        value: float,
        unit: str = "",
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """Report a plain number, such as bytes or digits, with its bound if it has one."""
        bounds = {"≥": at_least, "≤": at_most}
        goal = ", ".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        result = self._verdict(met if goal else None)
        self._record(
            case, result, value=float(value), unit=unit, at_most=at_most, at_least=at_least
        )
        shown = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        self._row(FIGURE_HEADER, case, f"{shown} {unit}".strip(), goal, result)

    def counts(self, header: tuple[str, ...], case: str, *values: Any) -> None:
        """Report a row of a table of the suite's own."""
        self._record(case, "", **dict(zip(header[1:], values, strict=True)))
        self._row(header, case, *map(str, values))

    def seconds(self, run: Callable[[], Any]) -> float:
        """The best time of `run`, for a suite that makes its own figure from it."""
        entry = Entry("", run, answer=None)
        return self._best_times([(entry, self._first_run(entry)[0])])[0]

    def _first_run(self, entry: Entry) -> tuple[float, np.ndarray | None]:
        entry.prepare()
        seconds, outcome = self._time(entry.run)
        answer = None if entry.answer is None else np.asarray(entry.answer(outcome), dtype=float)
        return seconds, answer

    def _best_times(self, timed: list[tuple[Entry, float]]) -> list[float]:
        """Repeat the entries in turn, so that a busy spell on the machine slows them alike."""
        best = [first for _, first in timed]
        # Ours is always run again, since its first run may have compiled kernels.
        spent = [0.0] + [math.inf if first > SLOW_SECONDS else 0.0 for first in best[1:]]
        for _ in range(self.repeats):
            for at, (entry, _) in enumerate(timed):
                if spent[at] < REPEAT_SECONDS:
                    seconds = self._time(entry.run)[0]
                    spent[at] += seconds
                    best[at] = min(best[at], seconds)
        return [seconds / entry.share for seconds, (entry, _) in zip(best, timed, strict=True)]

    def _time(self, run: Callable[[], Any]) -> tuple[float, Any]:
        gc.disable()  # a collection of another tool's garbage would be charged to this one
        try:
            self.synchronize()
            started = time.perf_counter()
            outcome = run()
            self.synchronize()
            return time.perf_counter() - started, outcome
        finally:
            gc.enable()

    def _verdict(self, met: bool | None) -> str:
        if met is None or self.scale < 1:
            return ""
        return "met" if met else "MISSED"

    def _record(self, case: str, result: str, **measured: Any) -> None:
        self.records.append({"suite": self._suite, "case": case, "result": result, **measured})
        self.recorded()

    def _row(self, header: tuple[str, ...], *cells: str) -> None:
        if header != self._header:
            self._header = header
            print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        print(f"| {' | '.join(cells)} |", flush=True)


def distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference, relative to each value or, for small ones, to the typical value."""
    if ours.shape != theirs.shape or not np.array_equal(np.isfinite(ours), np.isfinite(theirs)):
        return math.inf
    finite = np.isfinite(theirs)
    size = np.abs(theirs[finite])
    if not size.size:
        return math.inf  # two empty answers prove nothing
    floor = max(np.median(size), np.finfo(float).tiny)
    return float(np.max(np.abs(ours[finite] - theirs[finite]) / np.maximum(size, floor)))


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1e3:.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"
