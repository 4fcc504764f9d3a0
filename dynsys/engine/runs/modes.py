"""A run seen in the frozen family's coordinates, along the sharpest direction."""

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import columns
from dynsys.engine.frozen.frozen_map import frozen
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.sharpness import sharpness
from dynsys.engine.tracing.linearity import quadratic_part
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System


def require_fixed_minimum(system: System) -> None:
    """The frozen family is about the distance to a point where the rule rests for any p."""
    if not frozen(system).family.sees_only_gradient:
        quadratic = quadratic_part(system)
        if quadratic is None or quadratic[1].any():
            raise NotApplicable(
                "the rule uses x itself as well as the gradient, as decoupled decay does, so its "
                "frozen map has a fixed centre only on a quadratic whose minimum is at 0"
            )


def mode_states(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """The vector z of `Family` at each step, as floats and the blocks of their common exponent.

    The distance to the minimum is read from the gradient, which keeps its digits in a dip.
    """
    system, family = run.system, frozen(run.system).family
    if "states" not in run.columns:
        raise NotApplicable("a network's states are not kept")
    require_fixed_minimum(system)
    shifts, gradient = family.shifts.astype(float), run.columns["gradient"]
    if shifts.any():
        gradient = gradient.plus(run.state(0).times(shifts))
    units = np.array([[float(u.at()) for u in strand.units] for strand in family.strands])
    buffers = [
        run.state(position).times(units[family.kinds, k])
        for k, position in enumerate(family.states[1:], 1)
    ]
    powers = (1, *family.powers[1:])
    with np.errstate(all="ignore"):
        if system.dimension == 1:
            curvature = run.columns["curvature"].floats() + shifts
            factors = [curvature**-power for power in powers]
        else:
            found = sharpness(run)
            p = (run.columns["p"].floats() if family.marked else 1) / family.gains.astype(float)
            along = np.where(np.isinf(p), 0, found.direction * p**0.5)  # 0 where x is held
            factors = [along * (p * found.top[:, None]) ** -power for power in powers]
        parts = [part.times(factor) for part, factor in zip([gradient, *buffers], factors)]
        return columns(part if system.dimension == 1 else part.sum() for part in parts).aligned()
