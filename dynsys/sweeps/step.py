"""One step of a cell, in symbols, with all that a measure may want to know about it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dynsys.engine.frozen.core import guard_holds
from dynsys.engine.frozen.edge import EDGE, is_above, is_below
from dynsys.engine.frozen.sharpness import Scaling
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.circles import shortest
from dynsys.engine.tracing.layout import Inputs
from dynsys.engine.tracing.symbols import Symbolic, Symbols, node_of, symbols, vector, wrapped
from dynsys.engine.tracing.trace import Stepped, Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.sweeps.thresholds import NO_CONSTANTS, CellConstants, Thresholds


@dataclass
class Step:
    system: System
    z: Symbols
    t: Symbolic
    parameters: Sequence[Symbolic]
    typical: Trace  # at one cell's parameters, which does not depend on the values they replace
    varied: tuple[int, ...]
    # These are set once a measure has asked for w.
    thresholds: Thresholds | None = None
    constants: CellConstants = NO_CONSTANTS
    uses_cone: bool = False

    @functools.cached_property
    def _stepped(self) -> Stepped:
        return trace(self.system).step(self.z, self.t, self.parameters)

    @property
    def following(self) -> Symbols:
        return self._stepped.state

    @property
    def moving(self) -> slice:
        """The entries by which behaviour is judged."""
        return slice(self.system.positions)

    def shortest(self, moves: Symbols) -> Symbols:
        """Differences of the first entries, the short way round any circle."""
        parameters = map(node_of, self.parameters)
        lengths = self.typical.circles_in(expressions.apply, parameters)[1]
        return vector(
            shortest(move, wrapped([node_of(length)])[0]) for move, length in zip(moves, lengths)
        )

    @functools.cached_property
    def moves(self) -> Symbols:
        """Of the entries by which behaviour is judged."""
        return self.shortest((self.following - self.z)[self.moving])

    @functools.cached_property
    def _frozen(self) -> tuple[Scaling, Symbolic]:
        self.thresholds = Thresholds.of(self.typical, self.varied)
        self.constants = CellConstants(symbols(len(self.thresholds.cases)), symbols(2))
        free = [self.parameters[slot] for slot in self.varied]
        return self.thresholds.at(self.t, free, self.constants, self._stepped.p)

    @property
    def frozen(self) -> Scaling:
        return self._frozen[0]

    def require_full_loss(self, what: str) -> None:
        if not self.typical.has_full_loss:
            raise NotApplicable(
                f"{what} at every step of a sweep needs every row of the data, and these are too "
                "many; use the measure `loss`, or `scan` with `trajectory`"
            )

    @functools.cached_property
    def hessian(self) -> Symbols:
        """At the new x."""
        self.require_full_loss("w")
        size = self.system.dimension
        return trace(self.system).hessian(self.following[:size], self.parameters).reshape(size, -1)

    @functools.cached_property
    def has_w(self) -> Symbolic:
        """1 where the step has a w; a plain 1 if a cell has one at every step or at none."""
        exists = self._frozen[1]
        loss = self.typical.loss
        assert self.thresholds is not None and loss is not None
        guard = self.thresholds.edges.core.guard
        if guard is not None:
            inputs = Inputs(self.z, [], self.t)
            exists = exists * guard_holds(
                guard, loss, inputs, self.parameters, self.typical.sampling
            )
        return 1 if self.thresholds.is_steady else exists

    @functools.cached_property
    def w(self) -> Symbolic:
        """Anything at all where the step has none."""
        return self.frozen.w(self.frozen.traced_top(self.hessian))

    def w_or(self, otherwise: Symbolic) -> Symbolic:
        return self.w if isinstance(self.has_w, int) else np.where(self.has_w, self.w, otherwise)

    @functools.cached_property
    def above(self) -> Symbolic:
        return is_above(self.w_or(EDGE))

    @functools.cached_property
    def below(self) -> Symbolic:
        return is_below(self.w_or(EDGE))
