"""Opening a model that was saved in format 1."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpu_regress.kernels.solve import REDUCED
from gpu_regress.models.registry import MODELS
from gpu_regress.models.solution import Originals, Solution
from gpu_regress.spec import Spec


def upgrade_description(old: dict[str, Any], folder: Path) -> dict[str, Any]:
    for name, checksum in old["files"].items():  # its Parquet pages have none of their own
        if zlib.crc32((folder / Path(name).name).read_bytes()) != checksum:
            raise ValueError(f"{name} has changed since it was saved")
    model = MODELS[old["options"]["kind"]]
    # It lists the options of every model, and gives a penalized fit an empty likelihood.
    known = {"formula", "kind", *Spec.declared(), *model.declared()}
    options = {name: value for name, value in old["options"].items() if name in known}
    arrays = dict(old["arrays"])
    if "log_likelihood" not in model.extras:
        arrays.pop("log_likelihood", None)
    effects: dict[str, list[int]] = {name: [] for name in ("fit", "effect", "level", "weight")}
    effects["values"] = [len(old["term_names"]) + 2]
    listings = {"effects": effects} if options.get("absorb") else {}
    changed = {"options": options, "arrays": arrays, "listings": listings}
    return {"first_rules": True, "ones_are_intercept": False} | old | changed


def upgrade_solution(solution: Solution, kind: str) -> Solution:
    """It kept only the solved factors. Where they may differ, the true ones are NaN."""
    lost = np.flatnonzero((solution.flags & REDUCED != 0) | (kind != "ols"))
    if kind == "rolling" or len(lost) == 0:
        return solution
    unknown = np.broadcast_to(np.nan, (len(lost), solution.factors.shape[1]))
    return replace(solution, originals=Originals(lost, unknown))
