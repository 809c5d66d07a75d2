"""Opening a model that was saved in format 1."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpu_regress.kernels.packed import entry_at
from gpu_regress.models.model import Model
from gpu_regress.models.registry import MODELS
from gpu_regress.models.solution import Originals, Solution
from gpu_regress.spec import Spec

_ROUNDING = 1e-12  # as a share of a column's norm


def upgrade_description(old: dict[str, Any]) -> dict[str, Any]:
    model = MODELS[old["options"]["kind"]]
    # Format 1 lists the options of every model, and gives a penalized fit an empty likelihood.
    known = {"formula", "kind", *Spec.declared(), *model.declared()}
    options = {name: value for name, value in old["options"].items() if name in known}
    if options.get("absorb"):  # in which a colon was part of a name
        options["absorb"] = [f"`{name}`" if ":" in name else name for name in options["absorb"]]
    arrays = dict(old["arrays"])
    if "log_likelihood" not in model.extras:
        arrays.pop("log_likelihood", None)
    effects: dict[str, list[int]] = {name: [] for name in ("fit", "effect", "level", "weight")}
    effects["values"] = [len(old["term_names"]) + 2]
    listings = {"effects": effects} if options.get("absorb") else {}
    changed = {"options": options, "arrays": arrays, "listings": listings}
    return {"first_rules": True, "ones_are_intercept": False} | old | changed


def _with_finite_limits(factors: np.ndarray, n_terms: int) -> np.ndarray:
    """A dropped term's diagonal says how far it may be from the other terms' span.

    A `glm` of format 1 has no limit there, which would make everything seem estimable.
    """
    factors = factors.copy()
    for j in range(n_terms):
        top, diagonal = entry_at(0, j), entry_at(j, j)
        fits = np.flatnonzero(np.isneginf(factors[:, diagonal]))
        shifted_away = np.abs(factors[fits, top - 1] * factors[fits, entry_at(0, 0)]) if j else 0
        norm = np.hypot.reduce(factors[fits, top:diagonal], axis=1, initial=0.0)
        limit = _ROUNDING * (norm + shifted_away)
        factors[fits, diagonal] = -np.maximum(limit, np.finfo(float).tiny)
    return factors


def upgrade_solution(model: Model, solution: Solution) -> Solution:
    """Format 1 kept only solved factors. Where solving changed them, the true ones are NaN."""
    estimator, columns = model.spec.estimator, range(len(model.terms) + 1)
    if estimator.per_window:
        return solution
    solution = replace(solution, factors=_with_finite_limits(solution.factors, len(model.terms)))
    diagonal = solution.factors[:, [entry_at(j, j) for j in columns]]
    lost = np.flatnonzero((diagonal <= 0).any(axis=1) | (not estimator.has_inference))
    unknown = np.broadcast_to(np.nan, (len(lost), solution.factors.shape[1]))
    return replace(solution, originals=Originals(lost, unknown) if len(lost) else None)
