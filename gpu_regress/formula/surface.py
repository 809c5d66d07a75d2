"""Recognising a quadratic surface among a model's terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpu_regress.formula.coding import Coding
from gpu_regress.formula.expression import Factor, Node
from gpu_regress.formula.polynomials import Polynomial


@dataclass(frozen=True)
class Surface:
    variables: Sequence[Factor]
    # The term for each product of one or two variables, given by their positions.
    terms: Mapping[tuple[int, ...], str]


def _powers(node: Node) -> list[Node]:
    """The expression as a product."""
    if node.operation == "multiply":
        return [part for argument in node.arguments for part in _powers(argument)]
    if node.operation == "power" and node.arguments[1] == Node("number", value=2.0):
        return 2 * _powers(node.arguments[0])
    basis = node.arguments[0].transform if node.operation == "part" else None
    if isinstance(basis, Polynomial) and basis.raw:
        return (node.value + 1) * _powers(node.arguments[0].arguments[0])
    return [node]


def find_surface(coding: Coding) -> Surface | None:
    """The surface, if the numeric terms are all of degree 1 or 2 and one is a square."""
    if all(len(term) == 1 and term[0].column for term in coding.formula.terms):
        return None  # at once, since there may be thousands
    products = {}
    for column in coding.columns:
        if column.numeric and column.indicators:
            return None
        if column.numeric:
            products[column.name] = [part for f in column.numeric for part in _powers(f.node)]
    nodes = list(dict.fromkeys(node for product in products.values() for node in product))
    if not nodes or any(len(product) > 2 for product in products.values()):
        return None
    place = {node: at for at, node in enumerate(nodes)}
    terms = {tuple(sorted(map(place.__getitem__, parts))): name for name, parts in products.items()}
    columns = [name for node in nodes for name in node.columns]
    independent = len(set(columns)) == len(columns) and all(node.columns for node in nodes)
    has_square = any(len(key) == 2 and key[0] == key[1] for key in terms)
    curved = {at for key in terms if len(key) == 2 for at in key}
    if not (independent and has_square and len(curved) == len(nodes)) or len(terms) < len(products):
        return None
    names = {factor.node: factor.name for factor in coding.formula.factors}
    return Surface([Factor(names.get(node, node.columns[0]), node) for node in nodes], terms)
