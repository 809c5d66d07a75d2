"""The one exception that callers need to catch, and help with wording its messages."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 12


class RegressError(ValueError):
    """A mistake in a call or in its data. The message names the column, row or option."""


def listing(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    names = list(names)
    shown = ", ".join(repr(name) for name in names[:_MOST_LISTED])
    more = len(names) - _MOST_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown


def unknown(what: str, name: object, known: Iterable[str]) -> RegressError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    known = list(known)
    folded = {candidate.strip().casefold(): candidate for candidate in known}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f"Did you mean {folded[near[0]]!r}?" if near else f"There are: {listing(known)}."
    return RegressError(f"There is no {what} {name!r}. {hint}")


def missing_extra(feature: str, extra: str) -> RegressError:
    """The error for a feature whose optional dependencies are not installed."""
    return RegressError(
        f"{feature} needs the {extra!r} extra. In the gpu-regress checkout, run: "
        f'pip install ".[{extra}]"'
    )
