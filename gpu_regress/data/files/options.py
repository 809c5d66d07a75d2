"""A path, and how to read what is there."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real
from typing import Any

from gpu_regress.errors import RegressError
from gpu_regress.spec import whole_number

_SEPARATORS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_DECIMALS = {"point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True)
class Files:
    """Files, folders or globs to pass as `data`, with the command line's reading options."""

    paths: Any  # one or several
    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None  # if given, the other mark may separate thousands
    header_line: int | None = None
    day_first: bool = False
    month_first: bool = False
    date_format: str | None = None
    sheet: str | None = None
    na: Any = ()  # more codes for a missing value, as text or numbers
    last_line: int | None = None

    def __post_init__(self) -> None:
        paths = self.paths if isinstance(self.paths, list | tuple) else [self.paths]
        if not paths or not all(isinstance(path, str | os.PathLike) and path for path in paths):
            raise RegressError(
                f"Give the path of the data, or a list of paths, not {self.paths!r}."
            )
        object.__setattr__(self, "paths", tuple(map(os.fspath, paths)))
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise RegressError(
                f"There is no --encoding {self.encoding!r}. Try 'cp1252' or 'utf-16'."
            ) from None
        if self.separator is not None:
            separator = _SEPARATORS.get(self.separator, self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
                raise RegressError(f"--separator is one character or 'tab', not {separator!r}.")
            object.__setattr__(self, "separator", separator)
        if self.decimal is not None:
            if self.decimal not in _DECIMALS:
                raise RegressError(f"--decimal is 'point' or 'comma', not {self.decimal!r}.")
            object.__setattr__(self, "decimal", _DECIMALS[self.decimal])
        if self.header_line is not None:
            whole_number("--header-line", self.header_line, 1)
        if self.last_line is not None:
            whole_number("--last-line", self.last_line, self.header_line or 1)
        codes = [self.na] if isinstance(self.na, str | Real) else self.na
        codes = () if codes is None else codes
        if not isinstance(codes, Collection) or not all(isinstance(c, str | Real) for c in codes):
            raise RegressError(f"--na takes text or numbers, not {self.na!r}.")
        object.__setattr__(self, "na", tuple(str(code).strip() for code in codes))
        if self.day_first + self.month_first + (self.date_format is not None) > 1:
            raise RegressError("Give only one of --day-first, --month-first and --date-format.")

    @property
    def describes_dates(self) -> bool:
        return self.day_first or self.month_first or self.date_format is not None
