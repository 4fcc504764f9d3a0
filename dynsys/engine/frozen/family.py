"""The frozen family: a rule with p held fixed, on a quadratic, as one matrix in the sharpness S.

Each coordinate's step is read from the rule as it is really run. They must all be one linear
step, except that each may scale its gradient by a gain of its own, over p, and add a multiple of x
to it. Then the eigenvectors of gain·(H + shift)/p split the whole map into copies of that step,
whatever the Hessian H.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.matrices import characteristic
from dynsys.engine.arithmetic.rational_functions import Ratio
from dynsys.engine.frozen.linear_step import LinearStep, S, blamed
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node
from dynsys.engine.tracing.layout import Call, Layout
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.rule import Rule, reached
from dynsys.model.errors import NotApplicable


class Motionless(NotApplicable):
    """The gradient has no effect on x."""


class Strand(NamedTuple):
    """How the coordinates of one kind differ from those that the family is written for."""

    gain: Ratio
    shift: Ratio  # coupled weight decay
    units: tuple[Ratio, ...]  # the factor that takes each state to the family's


@dataclass(frozen=True)
class Family:
    """The frozen map z ← A(S)z along one direction of curvature h, where S = gain·(h + shift)/p.

    z holds x − x*, then the other states that feed back into x, each divided by
    (h + shift)^power. In these coordinates A depends on S alone.
    """

    states: tuple[int, ...]  # positions among the rule's states
    powers: tuple[int, ...]
    matrix: np.ndarray  # of Ratios in S, and in the rule's parameters as v0, v1, ...
    strands: tuple[Strand, ...]
    kinds: np.ndarray  # each coordinate's strand
    marked: bool  # whether the step divides by p
    sees_only_gradient: bool  # whether moving the minimum leaves the buffers as they are
    exact: bool
    is_rescaled: bool = False  # whether a buffer is in units of a factor of p, and so moves with it
    # Where states hold earlier values of x: each one's multiple of the minimum at rest. Only for a
    # marked rule without parameters, and None unless it rests at the minimum for every p.
    rest: tuple[Fraction, ...] | None = None

    @functools.cached_property
    def characteristic(self) -> list[Ratio]:
        return characteristic(self.matrix)

    @functools.cached_property
    def gains(self) -> np.ndarray:
        """By coordinate, as rationals, for a rule without parameters. The greatest is 1."""
        return np.array([strand.gain.at() for strand in self.strands])[self.kinds]

    @functools.cached_property
    def shifts(self) -> np.ndarray:
        return np.array([strand.shift.at() for strand in self.strands])[self.kinds]


def derive_family(rule: Rule, watched: frozenset[int] = frozenset()) -> Family:
    """For a rule that ignores t. Its parameters stay variables; `watched` states are kept."""
    kinds: dict[Rule, int] = {}
    coordinates = [kinds.setdefault(strand, len(kinds)) for strand in strands_of(rule, watched)]
    names = ("root", S, "q", *(f"v{k}" for k in range(rule.program.parameters)))
    names += tuple(f"r{k}" for k in range(rule.factors))
    steps = [LinearStep(strand, Ratio.variables(*names), watched) for strand in kinds]
    shapes = [step.shape() for step in steps]
    moving = [k for k, shape in enumerate(shapes) if shape.gain is not None]
    if not moving:
        raise Motionless("the gradient has no effect on x")
    first = shapes[moving[0]]
    for shape in shapes:
        is_alike = (shape.entries, shape.marked) == (first.entries, first.marked)
        is_held = shape.entries == {(0, 0): "1"}
        if not (is_held if shape.gain is None else is_alike):
            raise NotApplicable(
                "the rule's coordinates differ by more than a learning rate and a coupled decay, "
                "so no one threshold holds for them all"
            )
    relative = {k: shapes[k].gain / first.gain for k in moving}  # type: ignore[operator]
    leader = moving[0]
    if not any(gain.names for gain in relative.values()):
        if min(gain.at() for gain in relative.values()) < 0:
            raise NotApplicable("the rule descends in some coordinates and ascends in others")
        leader = max(moving, key=lambda k: relative[k].at())
    main = shapes[leader]
    matrix, powers, sees_only_gradient = steps[leader].matrix(main)
    needs_rest = main.marked and not (sees_only_gradient or rule.program.parameters)

    def strand(k: int) -> Strand:
        if k not in relative:
            return Strand(0 * main.shift, 0 * main.shift, (main.shift.like(1),) * len(powers))
        gain = relative[k] / relative[leader]
        scales = shapes[k].scales
        units = (scales[s] / main.scales[s] / gain**power for s, power in zip(main.states, powers))
        return Strand(gain, shapes[k].shift, tuple(map(steps[k].without_factors, units)))

    return Family(
        main.states,
        powers,
        matrix,
        tuple(map(strand, range(len(shapes)))),
        np.array(coordinates),
        main.marked,
        sees_only_gradient,
        rule.program.exact and all(step.exact for step in steps),
        any(steps[k].has_factor(scale) for k in moving for scale in shapes[k].scales.values()),
        steps[leader].rest(main) if needs_rest else None,
    )


def strands_of(rule: Rule, watched: frozenset[int]) -> Iterator[Rule]:
    """Each coordinate's own step, as a rule in one dimension."""
    inputs, parameters, outputs = rule.graph()
    layout = rule.layout
    leaves = inputs.moving
    position = {node: k for k, node in enumerate(leaves)}
    marks = layout.positions("mark")
    spans = [*map(layout.entries, layout.names), *layout.spans()]
    single = Layout.uniform(layout.names, 1, (Call(call.kind, 1) for call in layout.calls))
    for i in range(rule.dimension):
        own = [span[i % len(span)] for span in spans]
        needed = reached(position, outputs, marks, [own[state] for state in {0, *watched}])
        if not needed <= set(own) and rule.obstacle:
            raise blamed(rule.obstacle)
        if not needed <= set(own):
            raise NotApplicable(
                "the rule is not linear in each coordinate alone: one's step depends on another's"
            )
        results: list[Node] = [outputs[k] if k in needed - marks else expressions.ZERO for k in own]
        program = record(Layout.join((leaves[k] for k in own), inputs.t), parameters, results)
        yield replace(rule, program=program, layout=single, values=(), starts=())
