"""The part of a rule that feeds back into x, where its clips and switches do not act."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

from flint import arb

from dynsys.engine.arithmetic.balls import fraction, precision
from dynsys.engine.arithmetic.enclosures import Enclosure, enclosures
from dynsys.engine.arithmetic.operations import JUMPS
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.clocks import clocks
from dynsys.engine.tracing.expressions import Node, apply, below, downstream, substituted
from dynsys.engine.tracing.layout import Call, Inputs
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.sampling import NO_SAMPLING, Sampling
from dynsys.engine.tracing.symbols import Scalar, Symbolic, Symbols
from dynsys.engine.tracing.trace import filled
from dynsys.engine.tracing.tracer import traced_rule
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System

# These only choose a branch. Whether a run takes it is checked at each of its steps.
SMALL = 1e-200
ANY_PRECONDITIONER = (1e-40, 1e40)
TIMES = (10, 10**18)  # the later decides, unless a bound has by then shrunk to nothing
LINEAR = ("add", "sub", "neg", "mul", "div", "keep")


@dataclass(frozen=True)
class Core:
    rule: Rule  # outputs that x never depends on are 0
    whole: Rule  # with its mark, and with the buffers behind p
    # The whole rule, with a last output that is 1 where it takes the branches that `rule` does.
    guard: Rule | None = None
    watched: frozenset[int] = frozenset()  # further states on which that depends, by their number
    is_forced: bool = False  # whether `rule` leaves out added terms that do not depend on x
    has_clips: bool = False  # whether the guard is about clips or switches
    clocks: tuple[str, ...] = ()  # the states that only keep time, which `rule` has in terms of t
    needs_positive_p: bool = False  # whether the guard also asks for that
    is_given: bool = False  # whether `rule` is only a stand-in with the threshold that a user gave


def core_of(rule: Rule, *, keeps_forcing: bool = False) -> Core:
    rule = rule.marked
    if rule.preconditioners > 1:
        raise NotApplicable("the rule marks several different preconditioners")
    if rule.given is not None:
        return Core(_descent_with(rule, rule.given), rule, is_given=True)
    inputs, parameters, real = graph = rule.graph()
    # A found mark leaves the rule as it was where each switch equals its usual side, and 0 < p.
    conditions = real[rule.layout.t :]
    outputs = real = real[: rule.layout.t]

    def recorded(nodes: list[Node]) -> Rule:
        return replace(rule, program=graph.recorded(nodes, rule.program.exact))

    def sliced(nodes: list[Node], roots: set[int]) -> list[Node]:
        needed = rule.feedback(inputs, nodes, roots) - rule.layout.positions("mark")
        return [node if k in needed else expressions.ZERO for k, node in enumerate(nodes)]

    x = set(rule.layout.entries(0))
    if rule.feedback(inputs, outputs, x) & rule.layout.positions("value"):
        raise NotApplicable(
            "the step depends on the loss's value, which no frozen map holds fixed unless it acts "
            "only through the preconditioner"
        )
    timed = clocks(rule, graph)
    if timed:
        needed = rule.feedback(inputs, _unforced(rule, inputs, sliced(outputs, x)), x)
        timed = {k: clock for k, clock in timed.items() if k in needed}
        outputs = _with_clocks(outputs, {inputs.state[k]: timed[k].value for k in timed})
    feeding = sliced(outputs, x)
    branches = _branches(rule, inputs, parameters, feeding)
    all_hold = expressions.ONE
    for node, taken in branches.items():
        all_hold = apply("mul", all_hold, apply("eq", node, taken))
    used = set(below([all_hold]))
    unclipped = substituted(outputs, branches)
    watched = {k for k in range(rule.size) if inputs.state[k] in used}
    watched -= rule.feedback(inputs, unclipped, x)
    kept = sliced(unclipped, x | watched)
    free = kept if keeps_forcing else _unforced(rule, inputs, kept)
    for condition in [*conditions, *(clock.agrees for clock in timed.values())]:
        all_hold = apply("mul", all_hold, condition)
    owners = rule.layout.owners
    return Core(
        recorded(kept if free == kept else sliced(free, x | watched)),
        recorded(real) if conditions else rule,
        recorded([*real, all_hold]) if branches or conditions or timed else None,
        frozenset(owners[k] for k in watched),
        free != kept,
        bool(branches) or any(condition.name != "lt" for condition in conditions),
        tuple(dict.fromkeys(rule.layout.names[owners[k]] for k in sorted(timed))),
        any(condition.name == "lt" for condition in conditions),
    )


def _with_clocks(outputs: list[Node], values: dict[Node, Node]) -> list[Node]:
    def rewrite(node: Node, a: Node, b: Node) -> Node:
        return expressions.rebuilt(node, values.get(a, a), values.get(b, b))

    return expressions.rewritten(outputs, rewrite)


def _descent_with(rule: Rule, threshold: Program) -> Rule:
    """x ← x − (2/S*)·g/p, which has that threshold, so that w follows as for any other rule."""
    size = rule.dimension
    layout = replace(rule.layout, calls=(Call("gradient", size), Call("mark", size)))

    def build(flat: Symbols, parameters: Symbols) -> list[Symbolic]:
        state, results, t = layout.split(flat)
        x = state[:size]
        rate = 2 / threshold([t], parameters)[0]
        following = [x[i] - rate * results[i] / results[size + i] for i in range(size)]
        return [*following, *[0] * (rule.size - size), *x, *[0] * size]

    return Rule(
        replace(rule.program.derive(build, layout.inputs), exact=False), layout, rule.values
    )


def guard_of(system: System) -> Rule | None:
    try:
        return core(system).guard
    except NotApplicable:
        return None


def _unforced(rule: Rule, inputs: Inputs[Node], outputs: list[Node]) -> list[Node]:
    """The outputs without the added terms that x does not affect, such as noise or a bias."""
    nodes = below(outputs)
    leaves = inputs.moving
    driven = {*rule.layout.entries(0), *rule.layout.positions("gradient")}
    while True:
        moving = downstream(nodes, (leaves[k] for k in driven))
        further = {k for k in range(rule.size) if outputs[k] in moving} - driven
        if not further:
            break
        driven |= further
    sums = {n for n in nodes if n.name in ("add", "sub") and (n.a in moving) != (n.b in moving)}
    if any(node.name not in LINEAR for node in downstream(nodes, sums)):
        return outputs

    def without_forcing(node: Node, a: Node, b: Node) -> Node:
        if node in sums:
            a, b = (a, expressions.ZERO) if node.a in moving else (expressions.ZERO, b)
        return expressions.rebuilt(node, a, b)

    return expressions.rewritten(outputs, without_forcing)


def _branches(
    rule: Rule, inputs: Inputs[Node], parameters: list[Node], outputs: list[Node]
) -> dict[Node, Node]:
    """What each switch that the state decides becomes where it does not act.

    A bound on a linear quantity lets it pass. Any other switch is taken as for small states.
    """
    nodes = below(outputs)
    moving = downstream(nodes, inputs.moving)
    switches = [node for node in nodes if node in moving and node.name in (*JUMPS, "min", "max")]
    if not switches:
        return {}
    branches = _bounds(rule, inputs, nodes)
    passing = set(branches)
    for t in TIMES if rule.program.timed else TIMES[:1]:
        known = _for_small_states(rule, inputs, parameters, nodes, t)
        for node in switches:
            value = known[node]
            a = known[node.a]
            b = known[node.b]
            if node.name in JUMPS and value is not None:
                branches[node] = expressions.constant(fraction(value.low))
            elif node.name in JUMPS or node in passing:
                continue
            elif a and b and (a.high < b.low or b.high < a.low):
                branches[node] = node.a if (a.high < b.low) == (node.name == "min") else node.b
    return branches


def _for_small_states(
    rule: Rule, inputs: Inputs[Node], parameters: list[Node], nodes: list[Node], t: int
) -> dict[Node, Enclosure | None]:
    with precision(40):
        known: dict[Node, Enclosure | None] = {
            node: Enclosure(arb(-SMALL), arb(SMALL)) for node in inputs.moving
        }
        for number, span in enumerate(rule.layout.spans("mark")):
            ends = (1, 1) if number % (1 + rule.factors) else ANY_PRECONDITIONER
            known |= dict.fromkeys(
                inputs.moving[span.start : span.stop], Enclosure(*map(arb, ends))
            )
        given = zip([inputs.t, *parameters], [Fraction(t), *rule.values])
        known |= {node: enclosures("const", value, value) for node, value in given}
        for node in nodes:
            if node.name == "const":
                known[node] = enclosures("const", node.value, None)
            elif node.a is not None:
                known[node] = enclosures(node.name, known[node.a], known[node.b])
    return known


def _bounds(rule: Rule, inputs: Inputs[Node], nodes: list[Node]) -> dict[Node, Node]:
    """Each min or max of a linear quantity and a bound, as in a projection; with that quantity."""
    linear = set(inputs.moving) - _marks(rule, inputs)
    moving = downstream(nodes, linear)
    bounds = {}
    for node in nodes:
        operands = [operand for operand in (node.a, node.b) if operand in moving]
        if not operands or not linear.issuperset(operands):
            continue
        if node.name in ("min", "max") and len(operands) == 1:
            bounds[node] = operands[0]
        is_scaled = (
            operands == [node.a]
            if node.name == "div"
            else node.name == "mul" and len(operands) == 1
        )
        if node in bounds or is_scaled or node.name in ("add", "sub", "neg"):
            linear.add(node)
    return bounds


def _marks(rule: Rule, inputs: Inputs[Node]) -> set[Node]:
    leaves = inputs.moving
    return {leaves[k] for k in rule.layout.positions("mark")}


def guard_holds(
    guard: Rule,
    loss: Program,
    inputs: Inputs[Symbolic],
    parameters: Iterable[Symbolic],
    sampling: Sampling = NO_SAMPLING,
) -> Symbolic:
    """A symbol that is 1 where the real step takes the branches of the frozen map."""
    return Scalar(filled(guard, loss, inputs, parameters, sampling)[-1], is_numpy=True)


def core(system: System) -> Core:
    return system.derived("core", lambda: core_of(traced_rule(system)))
