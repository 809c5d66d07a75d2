"""Collecting the solutions of a job's batches where its data lives."""

from collections.abc import Iterable
from dataclasses import replace

from gpu_regress.backends import Array, Backend, backend_of
from gpu_regress.backends.choice import copy_into, move
from gpu_regress.models.solution import Effects, Solution


def gather(parts: Iterable[Solution], n_fits: int, home: Backend) -> Solution:
    """Each part is copied once, straight to its place, while the next batch is on its way."""
    arrays: dict[str, Array] = {}
    effects, done = [], 0
    for part in parts:
        if len(part) == n_fits and backend_of(part.flags).name == home.name:
            return part
        with home.active():
            for name, array in part.arrays().items():
                if name not in arrays:
                    arrays[name] = home.xp.empty((n_fits, *array.shape[1:]), array.dtype)
                copy_into(arrays[name][done : done + len(part)], array)
            if part.effects:
                moved = Effects(*(move(array, home) for array in vars(part.effects).values()))
                effects.append(vars(replace(moved, fit=moved.fit + done)).values())
        done += len(part)
    with home.active():
        joined = [home.xp.concatenate(each) for each in zip(*effects, strict=True)]
    return Solution(**arrays, effects=Effects(*joined) if joined else None)
