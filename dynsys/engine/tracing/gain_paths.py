"""The factors that scale a gradient on its way to x."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from dynsys.engine.tracing.expressions import ONE, Node, apply, where


class Factor(NamedTuple):
    """A positive gain, to the power 1 or −1."""

    node: Node
    power: int


class Choice(NamedTuple):
    """The factors on either side of a condition on t or on the parameters."""

    condition: Node
    then: "Path"
    otherwise: "Path"


Path: TypeAlias = tuple[Factor | Choice, ...]  # what has scaled a signal since it was a gradient


def factors_along(path: Path) -> Iterator[Factor]:
    for item in path:
        if isinstance(item, Choice):
            yield from factors_along(item.then + item.otherwise)
        else:
            yield item


def choices_along(path: Path) -> Iterator[Choice]:
    for item in path:
        if isinstance(item, Choice):
            yield item
            yield from choices_along(item.then + item.otherwise)


def single_factor(path: Path) -> Factor | None:
    """The path's factor, if no way along it has a second one."""

    def longest(part: Path) -> int:
        return sum(max(map(longest, item[1:])) if isinstance(item, Choice) else 1 for item in part)

    factors = set(factors_along(path))
    return next(iter(factors)) if len(factors) == longest(path) == 1 else None


def reciprocals(factors: tuple[Factor, ...]) -> tuple[Factor, ...]:
    return tuple(Factor(node, -power) for node, power in factors)


def inverted(path: Path) -> Path:
    return tuple(
        Choice(item.condition, inverted(item.then), inverted(item.otherwise))
        if isinstance(item, Choice)
        else Factor(item.node, -item.power)
        for item in path
    )


def product_of(path: Path, node_for: Callable[[Node], Node] = lambda node: node) -> Node:
    above = below_line = ONE
    for item in path:
        if isinstance(item, Choice):
            sides = (product_of(side, node_for) for side in item[1:])
            above = apply("mul", above, where(item.condition, *sides))
        elif item.power > 0:
            above = apply("mul", above, node_for(item.node))
        else:
            below_line = apply("mul", below_line, node_for(item.node))
    return apply("div", above, below_line)


def if_unscaled(path: Path, unit: Node) -> Node:
    """`unit` in the steps where the path has no factor, and else 1."""
    for item in path:
        if isinstance(item, Factor):
            return ONE
        then, otherwise = (if_unscaled(side, unit) for side in item[1:])
        unit = then if then is otherwise else where(item.condition, then, otherwise)
    return unit
