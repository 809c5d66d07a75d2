"""A fit for each point of a cube, a block of points at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_regress.data.cubes import Cube
from gpu_regress.data.frames import Frame
from gpu_regress.data.values import to_arrow
from gpu_regress.errors import RegressError
from gpu_regress.execution.in_memory import fit_frame
from gpu_regress.execution.joining import concatenate, join_groups, take_keys
from gpu_regress.execution.memory import check_results_fit
from gpu_regress.execution.partitions import Labels
from gpu_regress.execution.resources import Resources
from gpu_regress.execution.response_blocks import FITTING_BYTES, working_bytes
from gpu_regress.execution.row_results import compute_values
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.parse import Formula
from gpu_regress.models.fitted import Fitted
from gpu_regress.models.residuals import RowValue
from gpu_regress.models.solution import Originals, Solution
from gpu_regress.spec import Spec

_POINT = "\0point"  # the one key that stands for the dimensions: a point's place in their order
_SLAB_BYTES = 2**28

Axes = Mapping[str, tuple[pa.Array, np.ndarray]]  # as `Cube.sorted_labels` gives them


def blocks_of(cube: Cube, bytes_per_row: int, resources: Resources) -> Iterator[Cube]:
    slab = _SLAB_BYTES if resources.memory is None else resources.memory // 4
    return cube.blocks(working_bytes(resources) // bytes_per_row, slab)


def fit_cube(cube: Cube, spec: Spec, formula: Formula, resources: Resources) -> Fitted:
    """`spec.by` starts with the cube's `points`."""
    if cube.n_points * cube.n_steps == 0:
        raise RegressError("The data has no rows.")
    axes = {dim: _checked_labels(cube, dim) for dim in cube.points}
    levels, shares_design = _levels(cube, formula, resources), _shares_design(cube, spec, formula)
    inner = replace(spec, by=(_POINT, *spec.by[len(cube.points) :]))

    def fit(block: Cube) -> Fitted:
        places = _places(block, axes)
        if shares_design:
            return _fit_as_responses(block, places, inner, formula, levels, resources)
        frame = block.long_frame(**{_POINT: np.repeat(places, block.n_steps)})
        return fit_frame(resources, inner, formula, frame, levels)

    def parts() -> Iterator[Fitted]:
        per_row = 8 * (len(cube.variables) - len(axes) + 1)
        if shares_design:  # mostly read in place, so blocks can be larger and fewer
            per_row = FITTING_BYTES // (1 if resources.memory else 2)
        for at, block in enumerate(blocks_of(cube, per_row, resources)):
            part = fit(block)
            if at == 0:
                n_fits = len(part.solution) * cube.n_points // block.n_points
                n_bytes = 2 * part.solution.nbytes * cube.n_points // block.n_points
                check_results_fit(n_bytes, n_fits, len(part.model.terms))
            yield part

    if spec.estimator.per_window:
        fitted = concatenate(list(parts()))
    elif shares_design:
        fitted = _join_points(parts(), cube.n_points)
    else:
        fitted = join_groups(parts(), resources.host)
    places = fitted.keys[_POINT].to_numpy()
    if (np.diff(places) < 0).any():
        fitted = take_keys(fitted, np.argsort(places, kind="stable"))
    keys = _keys(np.sort(places), axes) | {n: fitted.keys[n] for n in fitted.keys.column_names[1:]}
    return replace(fitted, model=replace(fitted.model, spec=spec), keys=pa.table(keys))


def _join_points(parts: Iterator[Fitted], n_points: int) -> Fitted:
    """Each block's plain fits are copied to their places before the next are made."""
    arrays: dict[str, np.ndarray] = {}
    originals, backends = [], set()
    for part in parts:
        places = part.keys[_POINT].to_numpy()
        for name, array in part.solution.arrays().items():
            if name not in arrays:
                arrays[name] = np.empty((n_points, *array.shape[1:]), array.dtype)
            arrays[name][places] = array
        if (own := part.solution.originals) is not None:
            originals.append((places[own.fit], own.factors))
        backends.add(part.backend)
    listed = [np.concatenate(each) for each in zip(*originals, strict=True)]
    solution = Solution.of(arrays, {"originals": Originals(*listed)} if listed else {})
    keys = pa.table({_POINT: np.arange(n_points)})
    return Fitted(part.model, keys, solution, ", ".join(sorted(backends)))


def values_of_shared_design(
    cube: Cube, fitted: Fitted, name: RowValue, resources: Resources
) -> tuple[np.ndarray, bool] | None:
    """`compute_values` in the cube's shape, if its points are the responses of one design."""
    model, n_points = fitted.model, len(fitted.solution)
    if not _shares_design(cube, model.spec, model.coding.formula) or cube.n_points != n_points:
        return None
    axes = {dim: cube.sorted_labels(dim) for dim in cube.points}
    if not pa.table(_keys(np.arange(n_points), axes)).equals(fitted.keys):
        return None
    values, is_same, order = np.empty(cube.shape(cube.dims)), True, (*cube.along, *cube.points)
    model = replace(model, spec=replace(model.spec, by=()), responses_are_numbered=True)
    for block in blocks_of(cube, FITTING_BYTES, resources):
        rounding = np.repeat(model.storage_rounding, block.n_points, axis=0)
        own = replace(model, n_responses=block.n_points, storage_rounding=rounding)
        fits = Fitted(own, pa.table({}), fitted.solution.take(_places(block, axes)), fitted.backend)
        found, confirmed = compute_values(resources, fits, _wide(block, model.coding.formula), name)
        found = found.reshape(block.shape(order)).transpose([*map(order.index, cube.dims)])
        values[block.place], is_same = found, is_same and confirmed
    return values, is_same


def _places(block: Cube, axes: Axes) -> np.ndarray:
    """Each point's place among the sorted keys."""
    places = np.zeros(1, np.int64)
    for dim, (labels, ranks) in axes.items():
        places = (places[:, None] * len(labels) + ranks[block.dims[dim]]).ravel()
    return places


def _keys(places: np.ndarray, axes: Axes) -> dict[str, pa.Array]:
    steps = np.unravel_index(places, [len(labels) for labels, _ in axes.values()]) if axes else ()
    return {dim: axes[dim][0].take(at) for dim, at in zip(axes, steps, strict=True)}


def _checked_labels(cube: Cube, dim: str) -> tuple[pa.Array, np.ndarray]:
    labels, ranks = cube.sorted_labels(dim)
    if labels.null_count or pc.any(pc.equal(labels[1:], labels[:-1])).as_py():
        raise RegressError(
            f"The labels of {dim!r} are the keys of the fits, but some are missing or repeated. "
            f"Number its steps instead, with data.drop_vars({dim!r})."
        )
    return labels, ranks


def _levels(cube: Cube, formula: Formula, resources: Resources) -> dict[Factor, pa.Array]:
    """Every block must code a category alike. Only the variables that it is made of are read."""
    labels = Labels()
    for factor in formula.factors:
        alone = Formula((), ((factor,),), True)
        variables = {name: cube.variables[name] for name in alone.columns}
        if not (factor.category or any(v.dtype.kind not in "biufmM" for v in variables.values())):
            continue
        dims = {d: cube.dims[d] for variable in variables.values() for d in variable.dims}
        for block in blocks_of(Cube(variables, dims, tuple(dims)), 64, resources):
            frame = block.long_frame()
            table = pa.table({name: to_arrow(frame[name]) for name in variables})
            labels.add(Labels.of(table, alone, resources), resources)
    return labels.levels


def _shares_design(cube: Cube, spec: Spec, formula: Formula) -> bool:
    """Whether points differ only in the response, so that they are the responses of one design."""
    (response, *others), points = formula.responses, {*cube.points}
    if others or spec.responses or len(spec.by) > len(points) or response.node.uses_other_rows:
        return False
    right = {*replace(formula, responses=()).columns, *spec.option_columns[len(spec.by) :]}
    left = response.node.columns
    return (
        spec.estimator.is_plain_least_squares
        and not formula.lagged
        and all(points.isdisjoint(cube.variables[name].dims) for name in right)
        and all(name not in right and cube.variables[name].dtype.kind in "biuf" for name in left)
    )


def _wide(block: Cube, formula: Formula) -> Frame:
    matrices = {name: block.matrix(name) for name in formula.responses[0].node.columns}
    return block.frame(block.along, matrices)


def _fit_as_responses(
    block: Cube,
    places: np.ndarray,
    spec: Spec,
    formula: Formula,
    levels: Mapping[Factor, pa.Array],
    resources: Resources,
) -> Fitted:
    fitted = fit_frame(resources, replace(spec, by=()), formula, _wide(block, formula), levels)
    model = replace(
        fitted.model,
        spec=spec,
        n_responses=1,
        storage_rounding=fitted.model.storage_rounding[:1].copy(),
        responses_are_numbered=False,
    )
    return replace(fitted, model=model, keys=pa.table({_POINT: places}))
