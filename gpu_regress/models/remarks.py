"""What a model has to say of fits that succeeded, but whose assumptions the data contradict."""

from collections.abc import Mapping
from typing import NamedTuple

_LEAST_SHARE = 0.02  # of many fits; in fewer, a finding may be chance


class Remark(NamedTuple):
    finding: str  # completes "This fit is ..."
    advice: str


def sentences(counts: Mapping[Remark, int], n_fits: int, unit: str = "fit") -> list[str]:
    """A paragraph for each remark that applies to enough of the fits."""

    def subject(count: int) -> str:
        verb = "is" if count == 1 else "are"
        return "This fit is" if n_fits == 1 else f"{count:,} of {n_fits:,} {unit}s {verb}"

    return [
        f"{subject(count)} {remark.finding}. {remark.advice}"
        for remark, count in counts.items()
        if count >= max(_LEAST_SHARE * n_fits, 1)
    ]
