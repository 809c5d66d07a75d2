"""Every kernel in the package, with the sizes that a card would give it."""

from itertools import product

from gpu_regress.backends.cuda.backend import CudaBackend
from gpu_regress.backends.cuda.layout import choose_variant
from gpu_regress.kernels.catalogue import all_kernels

KERNELS = all_kernels()
NARROW, WIDE = 4, 30  # terms: with scratch in registers, and in a workspace or shared by a team


def sized(name, terms, weights=0, **changes):
    """The kernel's sizes for a design of this many terms, and the variant that they select.

    `weights` is how many columns of them a warp stages; `None` is for several responses.
    """
    weights = weights if KERNELS[name].in_step else None
    rule = "factor_rows" if name.startswith("factor") and weights is not None else "block_rows"
    rule = "team_rows" if name.endswith("in_teams") else rule
    height = getattr(CudaBackend, rule)(None, terms + 1) or 16
    usual = {"terms": terms, "columns": terms + 1, "constant": 1, "width": 1, "height": height}
    own = KERNELS[name].example_sizes.items()
    usual |= {size: rule(terms) if callable(rule) else rule for size, rule in own} | changes
    fixed = [size for size, kind in KERNELS[name].parameters.items() if kind.fixed]
    sizes = {size: usual[size] for size in fixed}
    return sizes, choose_variant(KERNELS[name], tuple(sizes.items()), weights)


def cases(*widths):
    """Each kernel with each number of terms and way of reading that gives it another variant."""
    found = {}
    for case in product(KERNELS, widths, (0, 2, None)):
        found.setdefault(sized(*case)[1], case)
    return list(found.values())
