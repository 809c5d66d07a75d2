"""The stationary point of a fitted quadratic surface."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpu_regress.backends import Array

KINDS = ["maximum", "minimum", "saddle", "flat"]
# Curvature this small beside the surface's own variation is a ridge or a plane, not a peak.
_FLAT = 1e-10


class Optimum(NamedTuple):
    point: Array
    std_error: Array  # of each coordinate
    gain: Array  # the surface's height there, above its height at the origin
    kind: Array  # its place in `KINDS`; -1 if there is none
    inside: Array


def stationary_points(
    places: Mapping[tuple[int, ...], int],
    estimate: Array,
    bounds: Array,
    errors_of: Callable[[Array], Array],
    critical: Array,
    xp: Any,
) -> Optimum:
    """`places` says which term is each product of variables; `bounds` has each one's range.

    `errors_of` turns gradients by the terms into standard errors. A curvature is significant if
    it is at least `critical` times its own.
    """
    n_fits, size = bounds.shape[:2]
    slope, hessian = xp.zeros((n_fits, size)), xp.zeros((n_fits, size, size))
    for variables, place in places.items():
        coefficient = estimate[:, place]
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

    # A coefficient tilts the surface at the point, which moves by -H⁻¹ times that tilt.
    axes = vectors * reach[:, :, None]
    moves = (axes / -values[:, None, :]) @ axes.transpose(0, 2, 1)
    of_point, of_values = xp.zeros((2, n_fits, size, estimate.shape[1]))
    for variables, place in places.items():
        i, j = variables[0], variables[-1]
        if len(variables) == 1:
            of_point[..., place] = moves[..., i]
        else:
            tilts = moves[..., i] * point[:, j, None], moves[..., j] * point[:, i, None]
            of_point[..., place] = tilts[0] + tilts[1]
            of_values[..., place] = 2 * axes[:, i] * axes[:, j]
    is_flat = (xp.abs(values) < critical[:, None] * errors_of(of_values)).any(axis=1)
    kind = xp.where(valid, xp.where(is_flat, KINDS.index("flat"), kind), -1)
    std_error = xp.where(valid[:, None], errors_of(of_point), np.nan)
    return Optimum(point, std_error, (slope * point).sum(axis=1) / 2, kind, inside)
