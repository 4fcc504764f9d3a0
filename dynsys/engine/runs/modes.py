"""A run seen in the frozen family's coordinates, along the sharpest direction."""

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import Wide, columns
from dynsys.engine.frozen.cone import Cone, height
from dynsys.engine.frozen.frozen_map import frozen
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.tracing.linearity import gradient_rows
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System


def require_fixed_minimum(system: System) -> None:
    """The frozen family is about the distance to a point where the rule rests for any p."""
    if not frozen(system).family.sees_only_gradient:
        rows = gradient_rows(trace(system))
        if rows is None or any(row.constant for row in rows):
            raise NotApplicable(
                "the rule uses x itself as well as the gradient, as decoupled decay does, so its "
                "centre is known here only on a quadratic whose minimum is at 0"
            )


def family_states(run: TracedRun) -> list[tuple[Wide, int]]:
    """Each entry of `Family`'s z by coordinate, with the power of the curvature that divides it.

    The distance to the minimum is read from the gradient, which keeps its digits in a dip.
    """
    family = frozen(run.system).family
    assert run.gradient is not None
    shifts = family.shifts.astype(float)
    gradient = run.gradient
    if shifts.any():
        gradient = gradient.plus(run.state(0).times(shifts))
    units = np.array([[float(u.at()) for u in strand.units] for strand in family.strands])
    buffers = [
        (run.state(position).times(units[family.kinds, k]), family.powers[k])
        for k, position in enumerate(family.states[1:], 1)
    ]
    return [(gradient, 1), *buffers]


def mode_states(run: TracedRun) -> tuple[np.ndarray, np.ndarray]:
    """The vector z of `Family` at each step, as floats and the blocks of their common exponent."""
    system = run.system
    family = frozen(run.system).family
    require_fixed_minimum(system)
    states, powers = zip(*family_states(run))
    assert run.p is not None
    with np.errstate(all="ignore"):
        if run.curvature is not None:
            curvature = run.curvature.floats() + family.shifts.astype(float)
            factors = [curvature**-power for power in powers]
        else:
            found = run.sharpness
            p = (run.p.floats() if family.marked else 1) / family.gains.astype(float)
            along = np.where(np.isinf(p), 0, found.direction * p**0.5)  # 0 where x is held
            factors = [along * (p * found.top[:, None]) ** -power for power in powers]
        parts = [part.times(factor) for part, factor in zip(states, factors)]
        return columns(part if system.dimension == 1 else part.sum() for part in parts).aligned()


def cone_coordinates(run: TracedRun, cone: Cone) -> tuple[Wide, Wide]:
    """x and h along a run, in the sharpest direction, with x measured from the minimum.

    At each step the two have the same exponent, so their mantissas can be compared.

    Args:
        run: A run of an optimizer.
        cone: The `cone` of its frozen map.

    Raises:
        NotApplicable: If the point at which the rule rests depends on p.

    Examples:
        >>> from dynsys.toolkit import cone_coordinates, follow_states
        >>> adam = dynsys.system("adam")
        >>> x, h = cone_coordinates(follow_states(adam, 2), dynsys.frozen_map(adam).cone)
        >>> x.floats()[0].item(), h.floats()[0].item()
        (1.0, 1.0)
    """
    z, blocks = mode_states(run)
    return Wide(z[:, 0], blocks), Wide(height(cone.covector.astype(float), *z.T), blocks)
