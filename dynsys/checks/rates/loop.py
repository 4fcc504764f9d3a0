"""A linear method joined to any loss of the class.

Such a loss is μ|y|²/2 + (L − μ)φ(y), where φ is convex and 1-smooth. So each gradient is
μy + (L − μ)u, where u = ∇φ(y). With v = y − u and ψ = φ(y) − |u|²/2, any two points have

    Q_ij = ψ_i − ψ_j − ⟨u_j, v_i − v_j⟩ ≥ 0,

and any points that satisfy these come from such a loss. At the minimiser u, v and ψ are 0.
"""

import functools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import fmpq

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.matrices import from_flint, identity, in_flint
from dynsys.engine.frozen.minimal_form import Form


@dataclass(frozen=True, eq=False)
class Loop:
    method: Form  # over z and the gradients
    mu: fmpq
    L: fmpq

    @staticmethod
    def of(method: Form, mu: Fraction, L: Fraction) -> "Loop":
        return Loop(method, rational(mu), rational(L))

    @property
    def period(self) -> int:
        return len(self.method.positions)

    @functools.cached_property
    def form(self) -> Form:
        """Over z and each call's u."""
        size = self.method.size
        signals = identity(size + self.method.calls)
        closed = signals.copy()
        closed[size:] -= self.mu * self.method.points
        signals[size:] *= self.L - self.mu
        return self.method.substituted(from_flint(in_flint(closed).solve(in_flint(signals))))

    @functools.cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """The next z, and each call's v."""
        form = self.form
        return form.step, form.points - identity(form.size + form.calls)[form.size :]
