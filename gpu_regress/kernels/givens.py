"""Plane rotations, for changing a factor one row at a time."""

from gpu_regress.kernels.language import Lanes, fma, sqrt, where
from gpu_regress.kernels.packed import normalizer


def make_rotation(kept: Lanes, removed: Lanes) -> tuple[Lanes, Lanes]:
    """The cosine and sine that turn `removed` into 0, for values of any size."""
    scale = normalizer(max(abs(kept), abs(removed)))
    a, b = kept * scale, removed * scale
    per_norm = 1.0 / sqrt(fma(a, a, b * b))
    return where(removed == 0.0, 1.0, a * per_norm), where(removed == 0.0, 0.0, b * per_norm)


def rotate(top: Lanes, bottom: Lanes, cosine: Lanes, sine: Lanes) -> tuple[Lanes, Lanes]:
    return fma(cosine, top, sine * bottom), fma(cosine, bottom, -(sine * top))
