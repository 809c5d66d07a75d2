"""What fitting leaves behind: arrays with a row for each fit, on one backend."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from operator import itemgetter
from typing import Any, Self

import numpy as np

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.backends.choice import copy_into, move
from gpu_regress.kernels.packed import OBSERVATIONS, USED_ROWS
from gpu_regress.models.status import FAILED


@dataclass(frozen=True)
class FitListing:
    """A table with any number of rows for a fit, in any order."""

    fit: Array

    def mapped(self, change: Callable[[Array], Array]) -> Self:
        return type(self)(*map(change, vars(self).values()))


@dataclass(frozen=True)
class Effects(FitListing):
    """Absorbed effects: a row for each level of each effect that has rows in a fit."""

    effect: Array
    level: Array
    weight: Array
    # The level's effect on each term and on the response. The last column, summed over a row's
    # levels, is zero exactly if that combination of levels is estimable.
    values: Array


@dataclass(frozen=True)
class Originals(FitListing):
    """True factors, for at least those fits whose solved form differs. Usually none does."""

    factors: Array


LISTINGS: dict[str, type[FitListing]] = {"effects": Effects, "originals": Originals}


@dataclass(frozen=True)
class Solution:
    factors: Array  # in the solved form, as `solve_factors` describes; windows keep only the counts
    estimate: Array
    std_error: Array
    rank: Array  # absorbed effects included
    sigma: Array
    flags: Array
    n_rows: Array  # usable or not
    # What a formula or a covariance may add, whatever the model.
    moments: Array | None = None  # the state of each transform, such as the mean for `center`
    first_level: Array | None = None  # the lowest code of each category among the usable rows
    bounds: Array | None = None  # the range of each variable of a quadratic surface
    meat: Array | None = None
    n_clusters: Array | None = None
    # A moderated fit's `sigma` and `std_error` are the pooled ones, and it has these too.
    own_sigma: Array | None = None
    moderated_df: Array | None = None
    variance_prior: Array | None = None  # its degrees of freedom and its sigma
    extras: Mapping[str, Array] = field(default_factory=dict)  # some of `Estimator.extras`
    effects: Effects | None = None
    originals: Originals | None = None

    @classmethod
    def of(cls, arrays: Mapping[str, Array], listings: Mapping[str, FitListing]) -> "Solution":
        """From what `arrays` and `listings` give."""
        extras = dict(arrays)
        own: dict[str, Any] = {f.name: extras.pop(f.name) for f in fields(cls) if f.name in extras}
        return cls(**{**own, **listings}, extras=extras)

    def __len__(self) -> int:
        return len(self.flags)

    @property
    def failed(self) -> Array:
        return self.flags & FAILED != 0

    @property
    def n_obs(self) -> Array:
        return self.factors[:, OBSERVATIONS].astype(np.int64)

    @property
    def n_dropped(self) -> Array:
        return self.n_rows - self.factors[:, USED_ROWS].astype(np.int64)

    @property
    def nbytes(self) -> int:
        listed = (array for each in self.listings().values() for array in vars(each).values())
        return sum(array.nbytes for array in (*self.arrays().values(), *listed))

    def true_factors(self) -> Array:
        """A copy of each fit's factor as its rows gave it, which can be merged with others."""
        factors = self.factors.copy()
        if self.originals is not None:
            factors[self.originals.fit] = self.originals.factors
        return factors

    def arrays(self) -> dict[str, Array]:
        """The per-fit arrays that are present, extras included."""
        own = {n: a for n, a in vars(self).items() if n != "extras" and n not in LISTINGS}
        return {name: array for name, array in own.items() if array is not None} | {**self.extras}

    def listings(self) -> dict[str, FitListing]:
        return {name: getattr(self, name) for name in LISTINGS if getattr(self, name) is not None}

    def unmoderated(self) -> "Solution":
        """With the errors that each fit's own rows give."""
        if self.own_sigma is None:
            return self
        with backend_of(self.flags).active():
            std_error = self.std_error * (self.own_sigma / self.sigma)[:, None]
        own = replace(self, sigma=self.own_sigma, std_error=std_error)
        return replace(own, own_sigma=None, moderated_df=None, variance_prior=None)

    def adding(self, **extras: Array) -> "Solution":
        return replace(self, extras={**self.extras, **extras})

    def adding_measures(self, **extras: Array | float) -> "Solution":
        """With extras that are NaN for the fits that failed."""
        xp, failed = backend_of(self.flags).xp, self.failed
        return self.adding(**{n: xp.where(failed, np.nan, each) for n, each in extras.items()})

    def moved(self, change: Callable[[Array], Array]) -> "Solution":
        """With every array passed through `change`."""
        listings = {name: each.mapped(change) for name, each in self.listings().items()}
        return self.of({name: change(array) for name, array in self.arrays().items()}, listings)

    def take(self, fits: Array) -> "Solution":
        """The fits at distinct positions. A negative one gives a filler with nothing listed."""
        xp, listings = backend_of(self.flags).xp, self.listings()
        for name, listing in listings.items():
            renumbered = xp.full(len(self), -1)
            renumbered[fits[fits >= 0]] = xp.flatnonzero(fits >= 0)
            listing = replace(listing, fit=renumbered[listing.fit])
            listings[name] = listing.mapped(itemgetter(xp.flatnonzero(listing.fit >= 0)))
        return self.of({name: array[fits] for name, array in self.arrays().items()}, listings)

    @classmethod
    def concatenate(
        cls, parts: Iterable["Solution"], n_fits: int | None = None, home: Backend | None = None
    ) -> "Solution":
        """Given `n_fits` and `home`, each part is copied to its place while the next is made."""
        if n_fits is None or home is None:
            parts = list(parts)
            n_fits, home = sum(map(len, parts)), backend_of(parts[0].flags)
        arrays: dict[str, Array] = {}
        listed, done = defaultdict(list), 0
        for part in parts:
            if len(part) == n_fits and backend_of(part.flags).name == home.name:
                return part
            with home.active():
                for name, array in part.arrays().items():
                    if name not in arrays:
                        arrays[name] = home.xp.empty((n_fits, *array.shape[1:]), array.dtype)
                    copy_into(arrays[name][done : done + len(part)], array)
                for name, listing in part.listings().items():
                    fit, *others = (move(array, home) for array in vars(listing).values())
                    listed[name].append((fit + done, *others))
            done += len(part)
        with home.active():
            columns = {n: map(home.xp.concatenate, zip(*listed[n], strict=True)) for n in listed}
            return cls.of(arrays, {name: LISTINGS[name](*columns[name]) for name in listed})


def fits_of_groups(groups: Array, n_responses: int) -> Array:
    """The fits of some groups, in order."""
    if n_responses == 1:
        return groups
    return (groups[:, None] * n_responses + backend_of(groups).xp.arange(n_responses)).ravel()
