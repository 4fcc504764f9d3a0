"""Sorting the gains of a rule that has no mark into factors of p, clips and masks.

Samples decide that. Nothing that is proved rests on it, since `marking` only applies identities.
"""

from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import JUMPS
from dynsys.engine.tracing.expressions import ONE, ZERO, Node, apply, below, branches, where
from dynsys.engine.tracing.gain_paths import (
    Choice,
    Factor,
    Path,
    factors_along,
    inverted,
    product_of,
    reciprocals,
)
from dynsys.engine.tracing.rule import APART, Rule
from dynsys.engine.tracing.signals import ODD, Reads, Signals

MOST_FACTORS = 12
DEEPEST_PRODUCT = 24
AT_THE_POINT = (
    "it moves the point at which it takes a gradient by a factor that does not scale its step, as "
    "SAM does, so that no one p sets both"
)
MASKED = "it scales its step by a mask or by a factor that jumps or is not positive"


class Route(NamedTuple):
    path: Path
    is_delayed: bool  # whether it goes by a state, from an earlier step


class Site(NamedTuple):
    """A signal that is another one, times these factors and the `rest` of a gain."""

    signal: Node
    factors: tuple[Factor, ...]
    gain: Node = ONE
    operation: str = "mul"


class Finder:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.graph = rule.graph()
        self.signals = Signals(rule, self.graph)
        self.position = {leaf: k for k, leaf in enumerate(self.signals.leaves)}
        self.gradients = rule.layout.positions("gradient")
        self.is_coupled = False  # whether one signal reaches several coordinates of x
        self.skeleton = self._skeleton()
        self.nonlinear = {node: gain for node in self.skeleton if (gain := self._gain_at(node))}
        self.chosen: dict[Node, bool] = {}  # whether each gain is a factor
        self.masks: set[Node] = set()
        self.signed: set[Node] = set()  # factors that large signals can make negative
        self.taken: dict[Node, Node] = {}  # what each switch gives where it does not act
        self.sites: dict[Node, Site] = {}
        self.routes: dict[Node, Route] = {}
        self._splits: dict[Node, tuple[Factor, ...]] = {}

    def _inner(self, node: Node) -> list[Node]:
        """The signals that this one comes from, in this step or in the last."""
        is_leaf = node.a is None
        operands = [self.graph.outputs[self.position[node]]] if is_leaf else [node.a, node.b]
        return [operand for operand in operands if operand in self.signals]

    def _skeleton(self) -> dict[Node, int]:
        """The signals that reach x as signals, operands first, each with its coordinate."""
        found: dict[Node, int] = {}
        for i in range(self.rule.dimension):
            waiting = [self.graph.outputs[i]] if self.graph.outputs[i] in self.signals else []
            while waiting:
                node = waiting.pop()
                if node not in found:
                    found[node] = i
                    waiting += self._inner(node)
                self.is_coupled |= found[node] != i and node.a is not None
        return dict(sorted(found.items(), key=lambda item: item[0].birth))

    def _gain_at(self, node: Node) -> Node | None:
        """What makes this operation on a signal other than linear, if anything does."""
        if node.name in ODD:
            return node
        if node.name not in ("mul", "div", "keep", "min", "max"):
            return None
        return next(filter(self.signals.is_gain, (node.a, node.b)), None)

    def _operands(self, gain: Node) -> tuple[Node, ...]:
        """Those of a product, a quotient, or a choice that no state decides; else none."""
        if gain.name in ("mul", "div", "neg"):
            return gain.a, gain.b
        sides = branches(gain)
        return sides[1:] if sides and sides[0] not in self.signals.moving else ()

    def _atoms(self, gains: list[Node]) -> list[Node]:
        """The gains that these are products of. A very long product is left whole."""
        found: dict[Node, bool] = {}
        for depth in range(DEEPEST_PRODUCT, -1, -1):
            inner: list[Node] = []
            for gain in gains:
                if gain not in found and gain in self.signals.moving:
                    operands = self._operands(gain) if depth else ()
                    # A square such as g·g has signals for operands, and is one gain.
                    found[gain] = not operands or any(part in self.signals for part in operands)
                    inner += () if found[gain] else operands
            gains = inner
        return [gain for gain, is_atom in found.items() if is_atom]

    def _choose(self) -> None:
        """Sort the gains into factors, clips that are constant for small signals, and masks."""
        gains = self.nonlinear.items()
        atoms = self._atoms([gain for node, gain in gains if node.name in ("mul", "div")])
        switches = [gain for node, gain in gains if node.name == "keep"]
        reads = self.signals.reads(atoms)
        samples = self.signals.samples([*atoms, *switches])
        of_x_alone = []
        for node, (small, _) in samples.items():
            is_steady = (small == small[0]).all()
            is_stepped = node not in reads or not reads[node] & Reads.SMOOTHLY
            if (
                is_stepped
                and is_steady
                and node.name in (*JUMPS, "min", "max")
                and small[0] in (0, 1)
            ):
                self.taken[node] = ONE if small[0] else ZERO
            elif is_stepped and not is_steady:
                self.masks.add(node)
        for atom in atoms:
            small, large = samples[atom]
            is_clip = (small == small[0]).all() and not (large == small[0]).all()
            self.chosen[atom] = False
            if not reads[atom] & Reads.SMOOTHLY:
                continue
            if (large < 0).any():
                self.signed.add(atom)
            if (small <= 0).any() or np.isnan(samples[atom]).all():
                self.masks.add(atom)
            elif not is_clip or reads[atom] & (Reads.MEMORY | Reads.VALUE):
                self.chosen[atom] = True
            elif not reads[atom] & Reads.GRADIENT:
                of_x_alone.append(atom)
        if any(self.chosen.values()):  # beside a real factor, max(‖x‖, c) is a scale and no clip
            self.chosen |= dict.fromkeys(of_x_alone, True)

    def _split(self, gain: Node) -> tuple[Factor, ...]:
        """A gain is these, times its `rest`."""
        if gain not in self.signals.moving or gain in self.chosen:
            return (Factor(gain, 1),) if self.chosen.get(gain) else ()
        if gain not in self._splits:
            first, second = map(self._split, self._operands(gain))
            if gain.name == "mul":
                found = first + second
            elif gain.name == "div":
                found = first + reciprocals(second)
            elif gain.name == "neg" or first == second:
                found = first
            else:
                sides = (product_of(inverted(side)) for side in (first, second))
                found = (Factor(where(branches(gain)[0], *sides), -1),)  # type: ignore[index]
            self._splits[gain] = found if len(found) <= MOST_FACTORS else self._whole(gain)
        return self._splits[gain]

    def _whole(self, gain: Node) -> tuple[Factor, ...]:
        self.chosen[gain] = True
        return (Factor(gain, 1),)

    def rest(self, gain: Node, new: dict[Node, Node]) -> Node:
        """A gain with 1 for each factor, on the rewritten graph."""
        if not self._split(gain):
            return new.get(gain, gain)
        if gain in self.chosen:
            return ONE
        first, second = (self.rest(part, new) for part in self._operands(gain))
        sides = branches(gain)
        return where(sides[0], first, second) if sides else apply(gain.name, first, second)

    def _site(self, node: Node) -> Site | None:
        gain = self.nonlinear[node]
        signal = node.b if gain is node.a else node.a
        if node.name == "sign":
            return Site(signal, (Factor(apply("abs", signal), -1),))
        if node.name in ODD:
            ratio = where(apply("eq", signal, ZERO), ONE, apply("div", signal, node))
            return Site(signal, (Factor(ratio, -1),))
        if node.name not in ("mul", "div") or not self._split(gain):
            return None
        factors = self._split(gain)
        return Site(
            signal, factors if node.name == "mul" else reciprocals(factors), gain, node.name
        )

    def _follow(self) -> None:
        """Give each signal that a gradient reaches its route. A state's may need a further pass."""
        delayed: dict[Node, Route] = {}
        states = [node for node in self.skeleton if node.a is None]
        while True:
            self.routes = dict(delayed)
            for node in self.skeleton:
                if node.a is not None and (route := self._route(node)):
                    self.routes[node] = route
                elif self.position.get(node) in self.gradients:
                    self.routes[node] = Route((), False)
            reached = {
                node: Route(self.routes[following].path, True)
                for node in states
                if node not in self.routes
                and self.position[node] >= self.rule.dimension
                and (following := self.graph.outputs[self.position[node]]) in self.routes
            }
            if not reached:
                return
            delayed |= reached

    def _route(self, node: Node) -> Route | None:
        a = self.routes.get(node.a)
        b = self.routes.get(node.b)
        if self.taken.get(node.a) is ZERO and node.name == "keep":
            return None
        if a is None or b is None or a.path == b.path:
            route = min(filter(None, (a, b)), key=lambda each: each.is_delayed, default=None)
            if route and node in self.sites:
                return route._replace(path=route.path + self.sites[node].factors)
            return route
        sides = branches(node)
        if sides and sides[0] not in self.signals.moving:
            then, otherwise = (self.routes[side].path for side in sides[1:])
            return Route((Choice(sides[0], then, otherwise),), a.is_delayed and b.is_delayed)
        return min(a, b, key=lambda each: (not each.path, each.is_delayed, len(each.path)))

    def paths(self) -> list[Path]:
        """What scales the step of each coordinate of x."""
        self._choose()
        self.sites = {node: site for node in self.nonlinear if (site := self._site(node))}
        self._follow()
        routes = [self.routes.get(node) for node in self.graph.outputs[: self.rule.dimension]]
        return [route.path if route else () for route in routes]

    def obstacle(self, paths: list[Path]) -> str:
        """What to tell the user if the rule turns out to have no frozen map."""
        held = {factor.node for path in paths for factor in factors_along(path)}
        points = [self.graph.outputs[k] for k in self.gradients]
        strays = {
            node
            for node, site in self.sites.items()
            if any(factor.node not in held for factor in site.factors)
        }
        if strays and not strays.isdisjoint(below(points)):
            return AT_THE_POINT
        return MASKED if self.masks else APART if strays else ""
