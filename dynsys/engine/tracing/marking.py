"""Finding the preconditioner of a rule that has no mark.

On the way from each gradient to x, every gain is split into a coefficient and positive factors,
and 1/p is the product of those factors. The rule is then written again with a hole for each.
Samples choose the factors, but every rewrite is an identity wherever p is finite and not 0. Whether
the step then depends on the factors through p alone is decided exactly, by the frozen family.
"""

from collections.abc import Iterator
from dataclasses import replace

from dynsys.engine.resources import without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import ONE, ZERO, Node, apply, below
from dynsys.engine.tracing.gain_paths import (
    Factor,
    Path,
    choices_along,
    factors_along,
    if_unscaled,
    inverted,
    product_of,
    single_factor,
)
from dynsys.engine.tracing.gains import MOST_FACTORS, Finder, Site
from dynsys.engine.tracing.layout import Call, Layout
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.rule import Marking, Rule
from dynsys.engine.tracing.signals import Reads


@without_collection()
def with_found_mark(rule: Rule) -> Rule:
    """The rule with its `marking`, if it has no mark and scales its gradient by a positive gain."""
    rule = replace(rule, is_searched=True)
    if rule.preconditioners:
        return rule
    finder = Finder(rule)
    if not finder.nonlinear:
        return rule
    paths = finder.paths()
    if finder.is_coupled and finder.masks:  # the entries of a matrix, as Muon's, are no factors
        return rule
    rule = replace(rule, obstacle=finder.obstacle(paths))
    if max(len(set(factors_along(path))) for path in paths) not in range(1, MOST_FACTORS + 1):
        return rule
    return replace(rule, marking=_Rewriter(finder, paths).marking())


class _Rewriter:
    """Writes a rule with a hole for p, and one for each factor if p has several."""

    def __init__(self, finder: Finder, paths: list[Path]) -> None:
        self.finder = finder
        self.paths = paths
        # Where a coordinate has a single factor, p is that, even in the steps that skip it.
        self.single = [single_factor(path) for path in paths]
        self.divisors = [
            product_of(inverted((only,) if only else path))
            for only, path in zip(self.single, paths)
        ]
        self.factors = [
            [] if only else list(dict.fromkeys(factor.node for factor in factors_along(path)))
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
        product = product_of(site.factors, holes.__getitem__)
        if only:
            return product
        # This is 1. It brings in p, once on each way to x, and takes the factors out again.
        unit = apply("div", product_of(inverted(self.paths[i]), holes.__getitem__), p)
        route = self.finder.routes.get(site.signal)
        is_first = route is not None or site.factors[0].node in self.leading
        return apply(
            "mul", product, if_unscaled(route.path if route else (), unit) if is_first else ONE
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
        conditions = {item.condition for path in self.paths for item in choices_along(path)}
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
