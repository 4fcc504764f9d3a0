"""Finding the preconditioner of a rule that has no mark.

On the way from each gradient to x, every gain is split into a coefficient and positive factors,
and 1/p is the product of those factors. The rule is then written again with a hole for each.
Samples choose the factors, but every rewrite is an identity wherever p is finite and not 0. Whether
the step then depends on the factors through p alone is decided exactly, by the frozen family.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from dynsys.engine.arithmetic.operations import JUMPS
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import ONE, ZERO, Node, apply, below, branches, where
from dynsys.engine.tracing.layout import Call, Layout
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.rule import APART, Marking, Rule
from dynsys.engine.tracing.signals import ODD, Reads, Signals

MOST_FACTORS = 12
DEEPEST_PRODUCT = 24
AT_THE_POINT = (
    "it moves the point at which it takes a gradient by a factor that does not scale its step, as "
    "SAM does, so that no one p sets both"
)
MASKED = "it scales its step by a mask or by a factor that jumps or is not positive"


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


class Route(NamedTuple):
    path: Path
    is_delayed: bool  # whether it goes by a state, from an earlier step


class Site(NamedTuple):
    """A signal that is another one, times these factors and the `rest` of a gain."""

    signal: Node
    factors: tuple[Factor, ...]
    gain: Node = ONE
    operation: str = "mul"


@without_collection()
def with_found_mark(rule: Rule) -> Rule:
    """The rule with its `marking`, if it has no mark and scales its gradient by a positive gain."""
    rule = replace(rule, is_searched=True)
    if rule.preconditioners:
        return rule
    finder = _Finder(rule)
    return finder.marked() if finder.nonlinear else rule


class _Finder:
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
                found = first + _reciprocals(second)
            elif gain.name == "neg" or first == second:
                found = first
            else:
                sides = (_product(_inverted(side)) for side in (first, second))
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
            signal, factors if node.name == "mul" else _reciprocals(factors), gain, node.name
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

    def marked(self) -> Rule:
        self._choose()
        self.sites = {node: site for node in self.nonlinear if (site := self._site(node))}
        self._follow()
        routes = [self.routes.get(node) for node in self.graph.outputs[: self.rule.dimension]]
        paths = [route.path if route else () for route in routes]
        if self.is_coupled and self.masks:  # the entries of a matrix, as Muon's, are no factors
            return self.rule
        if max(len(set(_factors(path))) for path in paths) not in range(1, MOST_FACTORS + 1):
            return replace(self.rule, obstacle=self._obstacle(paths))
        marking = _Rewriter(self, paths).marking()
        return replace(self.rule, marking=marking, obstacle=self._obstacle(paths))

    def _obstacle(self, paths: list[Path]) -> str:
        """What to tell the user if the rule turns out to have no frozen map."""
        held = {factor.node for path in paths for factor in _factors(path)}
        points = [self.graph.outputs[k] for k in self.gradients]
        strays = {
            node
            for node, site in self.sites.items()
            if any(factor.node not in held for factor in site.factors)
        }
        if strays and not strays.isdisjoint(below(points)):
            return AT_THE_POINT
        return MASKED if self.masks else APART if strays else ""


class _Rewriter:
    """Writes a rule with a hole for p, and one for each factor if p has several."""

    def __init__(self, finder: _Finder, paths: list[Path]) -> None:
        self.finder = finder
        self.paths = paths
        # Where a coordinate has a single factor, p is that, even in the steps that skip it.
        self.single = [_single(path) for path in paths]
        self.divisors = [
            _product(_inverted((only,) if only else path)) for only, path in zip(self.single, paths)
        ]
        self.factors = [
            [] if only else list(dict.fromkeys(factor.node for factor in _factors(path)))
            for only, path in zip(self.single, paths)
        ]
        self.count = max(map(len, self.factors))
        columns = zip(*(own + [ONE] * (self.count - len(own)) for own in self.factors))
        self.arguments = [self.divisors, *map(list, columns)]
        self.holes = [[expressions.leaf(total=False) for _ in paths] for _ in self.arguments]
        self.leading = {
            factor.node
            for site in finder.sites.values()
            if (route := finder.routes.get(site.signal)) and not route.path
            for factor in site.factors[:1]
        }
        self.conditions: list[Node] = []

    def _held(self, site: Site, i: int) -> Node | None:
        """The product of a site's factors, as holes of coordinate i; None if some have none."""
        p = self.holes[0][i]
        if only := self.single[i]:
            holes = {only.node: p if only.power < 0 else apply("div", ONE, p)}
        else:
            holes = {node: own[i] for node, own in zip(self.factors[i], self.holes[1:])}
        if any(factor.node not in holes for factor in site.factors):
            return None
        product = _product(site.factors, holes.__getitem__)
        if only:
            return product
        # This is 1. It brings in p, once on each way to x, and takes the factors out again.
        unit = apply("div", _product(_inverted(self.paths[i]), holes.__getitem__), p)
        route = self.finder.routes.get(site.signal)
        is_first = route is not None or site.factors[0].node in self.leading
        return apply(
            "mul", product, _if_unscaled(route.path if route else (), unit) if is_first else ONE
        )

    def _rewritten(self) -> dict[Node, Node]:
        finder = self.finder
        new: dict[Node, Node] = {}
        for node in finder.signals.nodes:
            site = finder.sites.get(node)
            if site and (held := self._held(site, finder.skeleton[node])):
                signal = new.get(site.signal, site.signal)
                rest = finder.rest(site.gain, new)
                new[node] = apply("mul", apply(site.operation, signal, rest), held)
            elif node in finder.taken:
                new[node] = finder.taken[node]
                self.conditions.append(apply("eq", node, new[node]))
            elif node.name in ("min", "max") and node in finder.nonlinear:
                signal = node.a if node.a in finder.signals else node.b
                new[node] = new.get(signal, signal)
                self.conditions.append(apply("eq", node, signal))
            elif node.a in new or node.b in new:
                new[node] = apply(node.name, new.get(node.a, node.a), new.get(node.b, node.b))
        return new

    def marking(self) -> Marking:
        finder = self.finder
        rule = finder.rule
        layout = rule.layout
        inputs, parameters, outputs = finder.graph
        leaves = finder.signals.leaves
        new = self._rewritten()
        # The marks come after the last call that they need, and no earlier point may use them.
        needed = set(below(node for argument in self.arguments for node in argument))
        spans = list(layout.spans())
        earlier = max(
            (n for n, span in enumerate(spans, 1) if any(leaves[k] in needed for k in span)),
            default=0,
        )
        cut = spans[earlier - 1].stop if earlier else rule.size
        following = [
            new.get(node, node) if node in finder.skeleton and not rule.size <= k < cut else node
            for k, node in enumerate(outputs)
        ]
        holes = [hole for own in self.holes for hole in own]
        arguments = [node for own in self.arguments for node in own]
        marks = (Call("mark", rule.dimension),) * len(self.holes)
        late = self._late_factors()
        factors = set().union(*late)
        is_abrupt = finder.signals.is_any_abrupt(factors)
        # Such a p need not stay positive: at g = 0, sign(g) is not g/|g|.
        if is_abrupt or factors & finder.signed:
            self.conditions += [apply("lt", ZERO, p) for p in self.divisors]
        program = record(
            Layout.join([*leaves[:cut], *holes, *leaves[cut:]], inputs.t),
            parameters,
            [*following[:cut], *arguments, *following[cut:], *self.conditions],
            rule.program.exact,
        )
        return Marking(
            program,
            layout.calls[:earlier] + marks + layout.calls[earlier:],
            self.count,
            finder.graph.recorded([*outputs, *self.divisors], rule.program.exact),
            is_abrupt,
            not any(late),
            self._doubt(late),
        )

    def _late_factors(self) -> list[set[Node]]:
        """Each coordinate's, at these parameters and once the first steps are over."""
        conditions = {item.condition for path in self.paths for item in _choices(path)}
        samples = self.finder.signals.samples(conditions)

        def taken(path: Path) -> Iterator[Node]:
            for item in path:
                if isinstance(item, Factor):
                    yield item.node
                else:
                    yield from taken(item.then if samples[item.condition].any() else item.otherwise)

        return [set(taken(path)) for path in self.paths]

    def _doubt(self, late: list[set[Node]]) -> str:
        factors = set().union(*late)
        reads = self.finder.signals.reads(factors)
        if any(len({reads[node] & Reads.MEMORY for node in own}) > 1 for own in late):
            return "p has a factor with no memory, which could be read as part of the step size"
        for node in factors:
            if node.name in ("min", "max") and not reads[node] & Reads.MEMORY:
                return "p has a bound, so the rule could also be read as a linear one with a clip"
        return ""


def _factors(path: Path) -> Iterator[Factor]:
    for item in path:
        if isinstance(item, Choice):
            yield from _factors(item.then + item.otherwise)
        else:
            yield item


def _choices(path: Path) -> Iterator[Choice]:
    for item in path:
        if isinstance(item, Choice):
            yield item
            yield from _choices(item.then + item.otherwise)


def _single(path: Path) -> Factor | None:
    """The path's factor, if no way along it has a second one."""

    def longest(part: Path) -> int:
        return sum(max(map(longest, item[1:])) if isinstance(item, Choice) else 1 for item in part)

    factors = set(_factors(path))
    return next(iter(factors)) if len(factors) == longest(path) == 1 else None


def _reciprocals(factors: tuple[Factor, ...]) -> tuple[Factor, ...]:
    return tuple(Factor(node, -power) for node, power in factors)


def _inverted(path: Path) -> Path:
    return tuple(
        Choice(item.condition, _inverted(item.then), _inverted(item.otherwise))
        if isinstance(item, Choice)
        else Factor(item.node, -item.power)
        for item in path
    )


def _product(path: Path, node_for: Callable[[Node], Node] = lambda node: node) -> Node:
    above = below_line = ONE
    for item in path:
        if isinstance(item, Choice):
            sides = (_product(side, node_for) for side in item[1:])
            above = apply("mul", above, where(item.condition, *sides))
        elif item.power > 0:
            above = apply("mul", above, node_for(item.node))
        else:
            below_line = apply("mul", below_line, node_for(item.node))
    return apply("div", above, below_line)


def _if_unscaled(path: Path, unit: Node) -> Node:
    """`unit` in the steps where the path has no factor, and else 1."""
    for item in path:
        if isinstance(item, Factor):
            return ONE
        then, otherwise = (_if_unscaled(side, unit) for side in item[1:])
        unit = then if then is otherwise else where(item.condition, then, otherwise)
    return unit
