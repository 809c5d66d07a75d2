"""The one exception that callers need to catch, and help with wording its messages."""

import re
from collections.abc import Iterable

_MOST_LISTED = 12
_TELLING_LETTERS = 5  # in a shorter word, another letter makes another word: x and z, min and mid


class RegressError(ValueError):
    """A mistake in a call or in its data. The message names the column, row or option."""


def listing(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    names = list(names)
    shown = ", ".join(repr(name) for name in names[:_MOST_LISTED])
    more = len(names) - _MOST_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown


def _words(name: str) -> list[str]:
    return re.split(r"[\s_]+|(?<=\w)[-.](?=[^\W\d])", name.strip().casefold())


def _shared_start(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _is_mistyped(one: str, other: str) -> bool:
    """Whether two words differ by one slip of a letter."""
    start = _shared_start(one, other)
    end = _shared_start(one[start:][::-1], other[start:][::-1])
    less, more = sorted((word[start : len(word) - end] for word in (one, other)), key=len)
    if not (less + more).isalpha():
        return False
    if len(more) > 1:
        return len(more) == 2 and less == more[::-1]
    if less:
        return start > 0 and len(one) >= _TELLING_LETTERS
    # A letter in front is often a transform, as in lprice.
    return start > 0 and (one[start - 1] == more or min(len(one), len(other)) >= 3)


def _is_slip(written: list[str], known: list[str]) -> bool:
    pairs = [pair for pair in zip(written, known, strict=False) if pair[0] != pair[1]]
    return len(written) == len(known) and len(pairs) == 1 and _is_mistyped(*pairs[0])


def unknown(what: str, name: object, known: Iterable[str], note: str = "") -> RegressError:
    """The error for a name that is not among `known`.

    It suggests one only after a slip of the keys: a name that is merely alike, as `binomial` is to
    `negative_binomial`, means something else.
    """
    written, spelled = _words(str(name)), {candidate: _words(candidate) for candidate in known}
    near = [each for each, words in spelled.items() if "".join(words) == "".join(written)]
    near = near or [each for each, words in spelled.items() if _is_slip(written, words)]
    hint = f"Did you mean {near[0]!r}?" if len(near) == 1 else f"There are: {listing(spelled)}."
    return RegressError(f"There is no {what} {name!r}. {hint} {note}".rstrip())


def unknown_column(name: str, known: Iterable[str], note: str = "") -> RegressError:
    known = list(known)
    parts = [part.strip() for part in re.split(r"[\^#:+,]", name)]
    if not note and len(parts) > 1 and set(parts) <= set(known):
        note = (
            "For several columns, give a list, or repeat the flag. For their combinations, "
            f"`absorb` takes {':'.join(parts)!r}; other options need a column that holds them."
        )
    elif not note and re.search(r"[*/^+(]", name):
        note = "An option takes a column's name, not an expression: add that column to the data."
    return unknown("column", name, known, note)


def missing_extra(feature: str, extra: str) -> RegressError:
    """The error for a feature whose optional dependencies are not installed."""
    return RegressError(
        f"{feature} needs the {extra!r} extra. In the gpu-regress checkout, run: "
        f'pip install ".[{extra}]"'
    )
