"""Plane rotations, for changing a factor one row at a time."""

from gpu_regress.kernels.language import Lanes, any_lane, fma, sqrt, where
from gpu_regress.kernels.packed import normalizer


def make_rotation(kept: Lanes, removed: Lanes) -> tuple[Lanes, Lanes]:
    """The cosine and sine that turn `removed` into 0, for values of any size."""
    a, b, squares = kept, removed, fma(kept, kept, removed * removed)
    if any_lane(((squares < 1e-200) | (squares > 1e200)) & (removed != 0.0)):
        scale = normalizer(max(abs(kept), abs(removed)))
        a, b = kept * scale, removed * scale
        squares = fma(a, a, b * b)
    per_norm = 1.0 / sqrt(squares)
    return where(removed == 0.0, 1.0, a * per_norm), where(removed == 0.0, 0.0, b * per_norm)


def rotate(top: Lanes, bottom: Lanes, cosine: Lanes, sine: Lanes) -> tuple[Lanes, Lanes]:
    return fma(cosine, top, sine * bottom), fma(cosine, bottom, -(sine * top))
