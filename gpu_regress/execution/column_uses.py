"""What a model does with each column, which decides how a file's text is read."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from gpu_regress.data.files.types import Role
from gpu_regress.data.labels import plain
from gpu_regress.data.values import is_text
from gpu_regress.formula.expression import Factor
from gpu_regress.formula.parse import Formula
from gpu_regress.models.binding import formula_of
from gpu_regress.models.effects.levels import labels_by_column
from gpu_regress.models.fitted import Fitted
from gpu_regress.spec import Spec, Use

_ANY_COLUMN = "\0any"
_ROLES = {Use.KEY: Role.KEY, Use.ORDER: Role.EXACT}
_ROLES |= dict.fromkeys((Use.EFFECT, Use.CLUSTER, Use.FOLD, Use.PANEL), Role.LABEL)
_ROLES |= dict.fromkeys((Use.WEIGHTS, Use.FREQUENCY, Use.OFFSET), Role.AMOUNT)


def named_columns(spec: Spec) -> list[str]:
    """The columns that a model names. Those that a formula's `.` stands for are left out."""
    used = [*spec.option_columns, *formula_of(spec, [_ANY_COLUMN]).columns]
    return [name for name in dict.fromkeys(used) if name != _ANY_COLUMN]


def _uses(factor: Factor, bare: Role) -> Iterable[tuple[str, Role]]:
    if factor.column is not None:
        return [(factor.node.sources[0], bare)]
    return [
        (leaf.sources[0], Role.NUMBER if leaf.operation == "column" else Role.TEXT)
        for leaf in factor.node.leaves
    ]


def roles_in_fit(spec: Spec, formula: Formula) -> dict[str, Role]:
    uses = [(name, _ROLES[use]) for use, names in spec.uses.items() for name in names]
    for factor in formula.responses:
        uses += _uses(factor, Role.AMOUNT)
    for factor in formula.factors:
        uses += _uses(factor, Role.CATEGORY if factor.category else Role.TERM)
    roles: dict[str, Role] = {}
    for name, role in uses:
        roles[name] = max(role, roles.get(name, role))
    # A key that is also a term keeps its integers.
    return roles | {name: Role.EXACT for name in spec.by if roles[name] >= Role.NUMBER}


def measured(roles: Mapping[str, Role]) -> list[str]:
    """The columns whose numbers are fitted as such."""
    return [name for name, role in roles.items() if role in (Role.TERM, Role.NUMBER, Role.AMOUNT)]


def roles_in_rows(fitted: Fitted, with_response: bool) -> dict[str, Role]:
    """For more rows of a model that is fitted: each column is read as it was then."""
    model, spec = fitted.model, fitted.model.spec
    roles = roles_in_fit(spec, model.coding.formula)
    known = {name: fitted.keys[name][:0] for name in spec.by}
    known |= labels_by_column(spec.effects, model.effect_levels)
    known |= {f.node.sources[0]: c.levels for f, c in model.coding.categories.items() if f.column}
    for name, role in roles.items():
        kind = plain(known[name][:0]).type if name in known else pa.float64()
        if is_text(kind):
            roles[name] = Role.TEXT
        elif name in known and not pa.types.is_integer(kind):
            roles[name] = Role.EXACT
        elif role == Role.TERM:
            roles[name] = Role.NUMBER
    needed = {*model.columns_needed(with_response), spec.weights}
    return {name: role for name, role in roles.items() if name in needed}
