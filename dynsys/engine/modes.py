"""A run seen in the frozen family's coordinates, along the sharpest direction."""

from fractions import Fraction

import numpy as np

from dynsys.engine.forms import affine_part
from dynsys.engine.frozen import frozen
from dynsys.engine.numbers import columns
from dynsys.engine.run import Run
from dynsys.engine.sharpness import sharpness
from dynsys.engine.trace import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System


def quadratic_part(system: System) -> tuple[np.ndarray, np.ndarray] | None:
    """The exact H and b if the loss's gradient is Hx + b, else None."""
    traced = trace(system)
    assert traced.loss is not None
    loss = traced.loss
    return system.derived("quadratic", lambda: affine_part(loss, traced.values, slice(1, None)))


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
    shift, gradient = family.shift.at(), run.columns["gradient"]
    if shift != Fraction(0):
        gradient = gradient.plus(run.state(0).times(float(shift)))
    variables = [gradient, *(run.state(position) for position in family.states[1:])]
    powers = (1, *family.powers[1:])
    with np.errstate(all="ignore"):
        if system.dimension == 1:
            curvature = run.columns["curvature"].floats() + float(shift)
            parts = [part.times(curvature**-power) for part, power in zip(variables, powers)]
        else:
            found, p = sharpness(run), run.columns["p"].floats()
            parts = [
                part.times(found.direction * p**0.5 * (p * found.top[:, None]) ** -power).sum()
                for part, power in zip(variables, powers)
            ]
        return columns(parts).aligned()
