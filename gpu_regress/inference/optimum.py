"""The stationary point of a fitted quadratic surface."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Array

KINDS = ["maximum", "minimum", "saddle"]
# Curvature this small beside the surface's own variation is a ridge or a plane, not a peak.
_FLAT = 1e-10


class Optimum(NamedTuple):
    point: Array
    gain: Array  # the surface's height there, above its height at the origin
    kind: Array  # its place in `KINDS`; -1 if there is none
    inside: Array


def stationary_points(terms: Mapping[tuple[int, ...], Array], bounds: Array, xp: Any) -> Optimum:
    """`terms` gives the coefficients of the products of variables; `bounds` each one's range."""
    n_fits, size = bounds.shape[:2]
    slope, hessian = xp.zeros((n_fits, size)), xp.zeros((n_fits, size, size))
    for variables, coefficient in terms.items():
        if len(variables) == 1:
            slope[:, variables[0]] = coefficient
        else:
            hessian[:, variables[0], variables[1]] += coefficient
            hessian[:, variables[1], variables[0]] += coefficient

    # In units of each variable's range, about its middle, the eigenvalues are comparable.
    middle, reach = bounds.mean(axis=2), (bounds[..., 1] - bounds[..., 0]) / 2
    gradient = (slope + (hessian @ middle[..., None])[..., 0]) * reach
    curvature = hessian * reach[:, :, None] * reach[:, None, :]
    valid = xp.isfinite(curvature).all(axis=(1, 2)) & xp.isfinite(gradient).all(axis=1)
    values, vectors = xp.linalg.eigh(xp.where(valid[:, None, None], curvature, xp.eye(size)))
    variation = xp.abs(values).max(axis=1) + xp.abs(gradient).max(axis=1)
    valid &= xp.abs(values).min(axis=1) > _FLAT * variation
    step = vectors @ ((vectors.transpose(0, 2, 1) @ gradient[..., None]) / -values[..., None])
    point = xp.where(valid[:, None], middle + step[..., 0] * reach, np.nan)
    kind = xp.where(values[:, -1] < 0, 0, xp.where(values[:, 0] > 0, 1, 2))
    inside = (xp.abs(step[..., 0]) <= 1 + 1e-12).all(axis=1)
    return Optimum(point, (slope * point).sum(axis=1) / 2, xp.where(valid, kind, -1), inside)
