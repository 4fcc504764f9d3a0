"""The modes of a quadratic in floating point, and a function summed over them along a run."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynsys.checks.decoupling import Block, Modes
from dynsys.engine.arithmetic.wide_arrays import Wide, columns
from dynsys.engine.frozen.frozen_map import frozen
from dynsys.engine.resources import slices
from dynsys.engine.runs.modes import family_states
from dynsys.engine.runs.traced_run import TracedRun

HEADROOM = 1e-15  # times the square of a block's size, this share covers the check's rounding
KNOWN_DIGITS = 8  # of the distance to the minimum, below which the function is not given


class _Basis(NamedTuple):
    """The eigenvectors of a block's symmetric matrix, without the flat ones."""

    coordinates: list[int]
    gains: np.ndarray
    values: np.ndarray
    vectors: np.ndarray

    @staticmethod
    def of(block: Block) -> "_Basis":
        gains = block.gains.astype(float)
        values, vectors = np.linalg.eigh(_symmetric(block))
        return _Basis(block.coordinates, gains, values[block.flat :], vectors[:, block.flat :])

    def project(self, state: Wide, power: int) -> Wide:
        """A state's part along each mode, over that power of the mode's curvature."""
        values, blocks = state[:, self.coordinates].aligned()
        parts = values * self.gains ** (power - 0.5) @ self.vectors / self.values**power
        return Wide(parts, np.broadcast_to(blocks[:, None], parts.shape))


def _symmetric(block: Block) -> np.ndarray:
    roots = block.gains.astype(float) ** 0.5
    return roots[:, None] * block.floats * roots


def propose_ceilings(modes: Modes) -> list[float]:
    """A number just above the greatest eigenvalue of each coupled block."""
    return [
        float(np.linalg.eigvalsh(_symmetric(block))[-1]) * (1 + HEADROOM * (30 + size) ** 2)
        for block in modes.blocks
        if (size := len(block.coordinates)) > 1
    ]


@np.errstate(all="ignore")
def summed_over_modes(
    run: TracedRun, modes: Modes, weight_at: Callable[[np.ndarray], np.ndarray]
) -> Wide:
    """Σ zᵀP(w)z at each step, where each mode has its own z and its own w."""
    assert run.p is not None
    bases = [_Basis.of(block) for block in modes.blocks]
    family = frozen(run.system).family
    states = family_states(run)
    # A state that rests at the minimum is measured from x, and x from the minimum.
    rest = np.array([0, *family.rest[1:]] if family.rest else [0] * len(states), float)
    for k in np.flatnonzero(rest):
        states[k] = states[k][0].plus(run.state(0).times(-rest[k])), 0
    eigenvalues = np.concatenate([basis.values for basis in bases])
    # Where each mode's p is. A run has one for each coordinate.
    owners = [basis.coordinates[0] for basis in bases for _ in basis.values]
    moving = [i for basis in bases for i in basis.coordinates]
    # Those states, and coupled decay, are added in float64, whatever the run's digits.
    digits = 16 if run.digits is None or family.shifts.any() or rest.any() else run.digits
    sums = []
    for rows in slices(run.steps + 1, len(owners) * len(states)):
        parts = (basis.project(state[rows], power) for state, power in states for basis in bases)
        z, blocks = columns(parts).aligned()
        z = z.reshape(len(z), len(states), -1)
        z += rest[:, None] * z[:, :1]
        distance = Wide(abs(z).max(axis=(1, 2)), blocks).log10()
        position = run.state(0)[rows][:, moving].log10().max(axis=1)
        z[distance < position + KNOWN_DIGITS - digits] = np.nan  # x is at a minimum other than 0
        p = run.p[rows][:, owners]
        sharpness = Wide(eigenvalues / p.mantissa, -p.blocks).aligned()[0]
        # The run's w is that of the sharpest mode, and follows a rule's schedule.
        w = run.sharpness.w[rows, None] * (sharpness / sharpness.max(axis=1, keepdims=True))
        sums.append([np.einsum("tim,tmij,tjm->t", z, weight_at(w), z), 2 * blocks])
    return Wide(*np.concatenate(sums, axis=1))
