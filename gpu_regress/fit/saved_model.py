"""A model as JSON, and the checks on what comes back: kernels trust the shapes they are given."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_regress.formula.coding import code_terms
from gpu_regress.formula.parse import Formula
from gpu_regress.formula.saved import restore_factor
from gpu_regress.models.estimator import WindowEstimator
from gpu_regress.models.factoring import factor_width
from gpu_regress.models.model import Model
from gpu_regress.models.registry import spec_of
from gpu_regress.models.solution import Solution


def describe_model(model: Model) -> dict[str, Any]:
    spec, formula = model.spec, model.coding.formula
    place = {factor: at for at, factor in enumerate(formula.factors)}
    return {
        "options": {"formula": spec.formula, "kind": spec.estimator.name, **spec.options()},
        "term_names": model.terms,
        "responses": list(map(asdict, formula.responses)),
        "factors": list(map(asdict, formula.factors)),
        "terms": [[place[factor] for factor in term] for term in formula.terms],
        "n_endogenous": formula.n_endogenous,
        "instruments": [[place[factor] for factor in term] for term in formula.instruments],
        "intercept": formula.intercept,
        "ones_are_intercept": formula.ones_are_intercept,
        "first_rules": model.first_rules,
        "categories": [place[factor] for factor in model.coding.categories],
        "n_responses": model.n_responses,
        "responses_are_numbered": model.responses_are_numbered,
    }


def restore_model(saved: dict[str, Any], levels: Sequence[pa.Array]) -> Model:
    """`levels` are those of each category, then of each absorbed effect."""
    spec, factors = spec_of(**saved["options"]), list(map(restore_factor, saved["factors"]))
    terms = tuple(tuple(factors[at] for at in term) for term in saved["terms"])
    responses = tuple(map(restore_factor, saved["responses"]))
    formula = Formula(responses, terms, saved["intercept"], saved["ones_are_intercept"])
    instruments = tuple(tuple(factors[at] for at in term) for term in saved.get("instruments", ()))
    formula = replace(formula, n_endogenous=saved.get("n_endogenous", 0), instruments=instruments)
    categories = [factors[at] for at in saved["categories"]]
    if len(levels) != len(categories) + len(spec.absorb):
        raise ValueError("some levels are missing")
    coding = code_terms(formula, dict(zip(categories, levels, strict=False)))
    # The arrays are in the order of the saved terms, wherever that put a named baseline.
    place = {name: at for at, name in enumerate(saved["term_names"])}
    columns = sorted(coding.columns, key=lambda column: (column.term, place.get(column.name, -1)))
    coding = replace(coding, columns=columns)
    k = saved["n_responses"]
    rounding = np.broadcast_to(0.0, (k, len(saved["term_names"]) + 1))  # only fitting uses it
    model = Model(
        spec, coding, k, rounding, levels[len(categories) :], saved["responses_are_numbered"]
    )
    model = replace(model, first_rules=saved["first_rules"])
    if model.terms != saved["term_names"]:
        raise ValueError("its terms do not follow from its formula")
    return model


def check_solution(model: Model, solution: Solution) -> None:
    p = len(model.terms)
    shapes = {"estimate": (p,), "std_error": (p,), "meat": (p, p), "variance_prior": (2,)}
    shapes |= dict.fromkeys(("own_sigma", "moderated_df"), ())
    shapes["moments"] = (len(model.group_nodes), model.state_size)
    shapes["first_level"] = (len(model.contrasted),)
    shapes["couplings"], estimator = (p * (p - 1) // 2,), model.spec.estimator
    if not isinstance(estimator, WindowEstimator) or estimator.keeps_factors:
        shapes["factors"] = (factor_width(p),)
    for name, array in solution.arrays().items():
        if array.shape[1:] != shapes.get(name, array.shape[1:]):
            raise ValueError(f"{name} has the wrong shape")
    for name in solution.extras.keys() - model.spec.estimator.extras:
        raise ValueError(f"this model has no {name}")
    if model.n_responses < 1 or len(solution) % model.n_responses:
        raise ValueError("some fits are missing")
