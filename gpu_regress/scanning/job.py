"""A scan from its arguments to its table."""

from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.backends import Backend
from gpu_regress.backends.choice import choose_backend, falling_back, home_of
from gpu_regress.backends.cuda.rates import Load
from gpu_regress.backends.lapack import single_threaded_blas
from gpu_regress.data.frames import Flavor
from gpu_regress.execution.memory import naming_lack_of_memory
from gpu_regress.execution.resources import Resources
from gpu_regress.fit.assembly import labels, table
from gpu_regress.models.status import STATUS_NAMES, status_codes
from gpu_regress.scanning.basis import Shared, bases, bases_in_passes
from gpu_regress.scanning.candidates import Candidates
from gpu_regress.scanning.inputs import check_rows, checked_names, library_of, own_names, shared_of
from gpu_regress.scanning.pairs import PANEL, fit_pairs
from gpu_regress.scanning.results import EveryPair, Hits, Results, neg_log10_p
from gpu_regress.scanning.screen import plan_screens
from gpu_regress.spec import real_number

_NOTED_BYTES = 96  # for each candidate of a run: its number and its facts


def run_scan(
    y: Any,
    x: Any,
    covariates: Any,
    intercept: bool,
    names: Any,
    missing: Any,
    max_p: float | None,
    resources: Resources,
) -> Any:
    max_p = None if max_p is None else real_number("max_p", max_p, 0.0, 1.0)
    check_rows(y=y, X=x, covariates=covariates)
    candidates = Candidates.of(x, missing)
    n_rows, n_candidates = candidates.matrix.shape
    shared = shared_of(y, covariates, bool(intercept), n_rows)
    n_responses = shared.responses.shape[1]
    listed = own_names(x) if names is None else checked_names(names, n_candidates)

    def attempt(request: str) -> tuple[np.ndarray, np.ndarray, Results]:
        shape = n_responses, n_candidates
        found = EveryPair(*shape) if max_p is None else Hits(*shape, max_p)
        backend = _worker(request, shared, candidates, max_p, resources)
        with backend.active(), single_threaded_blas():
            _scan(shared, candidates, max_p, found, backend, resources)
        return found.finish()

    with naming_lack_of_memory(), resources.host.active():
        response, candidate, results = falling_back(resources.backend, attempt)
        statistic = results.estimate / results.std_error
        columns = {
            "response": _labelled(response, own_names(y)),
            "candidate": _labelled(candidate, listed),
            "estimate": results.estimate,
            "std_error": results.std_error,
            "statistic": statistic,
            "p_value": results.p_value,
            "neg_log10_p": neg_log10_p(results.p_value, statistic, results.df),
            "n_obs": results.n_obs,
            "status": labels(STATUS_NAMES, status_codes(results.flags)),
        }
        return Flavor(library_of(x, y)).frame(table(pa.table({}), columns))


def _scan(
    shared: Shared,
    candidates: Candidates,
    max_p: float | None,
    found: EveryPair | Hits,
    backend: Backend,
    resources: Resources,
) -> None:
    whole = None
    for held in bases_in_passes(shared, backend, resources.host, resources.memory):
        if whole is None and len(held) > 1 and max_p is not None:
            complete = replace(shared, responses=np.zeros((len(shared.responses), 1)))
            whole = next(bases(complete, backend, resources.host, resources.memory))
        plan = list(plan_screens(held, whole, max_p))
        noted = _NOTED_BYTES + max(screen.n_bands if screen else 0 for _, screen in plan)
        for run in candidates.runs(backend, noted):
            for members, screen in plan:
                wanted = screen.survivors(run) if screen else repeat(backend.xp.arange(len(run)))
                for basis in members:
                    for first in range(0, len(basis.numbers), PANEL):
                        for pairs in fit_pairs(basis, run, next(wanted), first):
                            found.add(pairs, backend)


def _worker(
    request: str, shared: Shared, candidates: Candidates, max_p: float | None, resources: Resources
) -> Backend:
    matrix, k = candidates.matrix, shared.responses.shape[1]
    values, terms = matrix.shape[0] * matrix.shape[1], shared.covariates.shape[1] + 1
    moved = values * matrix.dtype.itemsize + 48 * k * matrix.shape[1] * (max_p is None)
    load = Load(moved, values, values * (terms + k), terms**3)
    home = home_of([matrix], resources.threads, resources.memory)
    return choose_backend(request, home, load, resources.memory)


def _labelled(numbers: np.ndarray, names: pa.Array | None) -> Any:
    return numbers if names is None else names.take(numbers)
