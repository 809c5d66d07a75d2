"""Finding the files that a path stands for."""

import glob
import os
import re
import shutil
import stat
import sys
import tempfile
import time
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from gpu_regress.data.files.replacing import MANIFEST, temporary_folder
from gpu_regress.errors import RegressError, listing

COMPRESSED = (".gz", ".bz2", ".zst", ".lz4", ".xz", ".zip")
FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt"), "csv"),
    **dict.fromkeys((".parquet", ".pq", ".parq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm"), "xlsx"),
    ".dta": "stata",
    ".sas7bdat": "sas",
}
_FINE_TICK_NS, _COARSE_TICK_NS = 5 * 10**7, 2 * 10**9  # of file systems' clocks
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Standard input has no name to tell its format by.
_SUFFIX_OF_START = {
    b"PAR1": ".parquet",
    b"ARROW1": ".arrow",
    b"\x1f\x8b": ".csv.gz",
    b"PK\3\4": ".xlsx",
    b"\xff\xff\xff\xff": ".arrows",
    b"<stata_d": ".dta",
}


class Entry(NamedTuple):
    path: Path  # absolute
    label: str  # as messages name it
    partition: dict[str, str]  # from the `name=value` folders that it is in


def format_of(path: Path) -> str | None:
    path = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    return FORMATS.get(path.suffix.lower())


class Listing:
    """The files of some paths, each once. A pipe is copied to a file that lives as long as this."""

    def __init__(self, paths: Sequence[str], temp_dir: str | None = None) -> None:
        self.pipes: list[str] = []
        found: dict[Path, Entry] = {}
        for given in paths:
            for entry in self._entries(given, temp_dir):
                found.setdefault(entry.path.resolve(), entry)
        self.entries = list(found.values())

    def stamps(self) -> list[tuple[int, ...]] | None:
        """What changes when a file is written; `None` if a write just now might not show."""
        try:
            stats = [entry.path.stat() for entry in self.entries]
        except OSError:
            return None
        for each in stats:
            tick = _FINE_TICK_NS if each.st_mtime_ns % 10**9 else _COARSE_TICK_NS
            if time.time_ns() - max(each.st_mtime_ns, each.st_ctime_ns) < tick:
                return None
        return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]

    def _entries(self, given: str, temp_dir: str | None) -> list[Entry]:
        path = Path(os.path.expanduser(given))
        if given == "-" or (os.path.exists(path) and stat.S_ISFIFO(path.stat().st_mode)):
            label = "standard input" if given == "-" else given
            self.pipes.append(label)
            return [Entry(self._copy_pipe(given, temp_dir), label, {})]
        root, found = _search(path, given)
        return [
            Entry(each.absolute(), str(each), _partition(each.parts[len(root.parts) : -1]))
            for each in sorted(found, key=_natural_order)
        ]

    def _copy_pipe(self, given: str, temp_dir: str | None) -> Path:
        folder = temporary_folder(temp_dir)
        weakref.finalize(self, tempfile.TemporaryDirectory.cleanup, folder)
        with nullcontext(sys.stdin.buffer) if given == "-" else open(given, "rb") as pipe:
            start = pipe.read(8)
            suffixes = (s for magic, s in _SUFFIX_OF_START.items() if start.startswith(magic))
            path = Path(folder.name, "input" + next(suffixes, ".csv"))
            with path.open("wb") as copy:
                copy.write(start)
                shutil.copyfileobj(pipe, copy)
        return path


def _search(path: Path, given: str) -> tuple[Path, list[Path]]:
    """The files, and the folder under which they were looked for."""
    if os.path.isfile(path):
        return path.parent, [path]
    if os.path.isdir(path):
        root, found = path, _data_files(path)
    else:
        fixed = list(takewhile(lambda part: not re.search(r"[*?[]", part), path.parts))
        if len(fixed) == len(path.parts):
            hint = " Only local files can be read." if "://" in given else ""
            raise RegressError(f"There is no file or folder {given!r}.{hint}")
        root, found = Path(*fixed), []
        for match in map(Path, glob.glob(str(path), recursive=True)):
            if match.is_dir():
                found += _data_files(match)
            elif not _is_hidden(match):
                found.append(match)
    if not found:
        raise RegressError(
            f"There is no CSV, Parquet, Arrow, Excel, Stata or SAS file in {given!r}."
        )
    return root, found


def _is_hidden(path: Path) -> bool:
    """Excel's lock files and Spark's markers are too; `_old.csv` and `_year=2024` are not."""
    if path.name.startswith("_"):
        return not (format_of(path) or "=" in path.name)
    return path.name.startswith((".", "~$"))


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if _is_hidden(path):
            continue
        if not path.is_dir():
            yield path
        elif not (path / MANIFEST).exists():  # results are not data
            yield from _walk(path)


def _data_files(folder: Path) -> list[Path]:
    every = list(_walk(folder))
    known = [path for path in every if format_of(path)]
    # Beside other data, a .txt file is a note.
    found = [path for path in known if path.suffix.lower() != ".txt"] or known
    if found and len(found) < len(every):
        others = sorted(path.name for path in set(every) - set(found))
        warnings.warn(f"Not read from {str(folder)!r}: {listing(others)}.", stacklevel=1)
    return found


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """part-2 comes before part-10."""
    words = re.split(r"([0-9]+)", path.as_posix())
    return [int(word) if at % 2 else word for at, word in enumerate(words)], str(path)


def _partition(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): "" if v == _NULL_PARTITION else unquote(v) for name, v in pairs}
