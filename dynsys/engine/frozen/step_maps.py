"""Each step's own frozen map along a run: what turns the Hessian and p into S, and S into w."""

from contextlib import suppress

import numpy as np

from dynsys.engine.frozen.core import core, core_of, guard_holds
from dynsys.engine.frozen.frozen_map import Frozen, frozen, frozen_or_none
from dynsys.engine.frozen.step_thresholds import Edges, StepMaps
from dynsys.engine.kernels.batches import batched
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System


def maps_of(found: Frozen | None) -> StepMaps:
    """One row, for a frozen map that is the same at every step."""
    if found is None:
        return StepMaps.unknown(1, 1)
    family = found.family
    gains, shifts = (np.array([part], float) for part in (family.gains, family.shifts))
    return StepMaps(
        np.array([1 / float(found.threshold)]), gains, shifts, np.array([family.marked])
    )


def changes_with_t(system: System) -> bool:
    """Whether the frozen map differs from step to step.

    Args:
        system: What `dynsys.system` returned.

    Examples:
        >>> from dynsys.toolkit import changes_with_t
        >>> @dynsys.optimizer
        ... def decaying(grad, x, *, t):
        ...     return x - grad(x) / t
        >>> changes_with_t(dynsys.system(decaying)), changes_with_t(dynsys.system("gd"))
        (True, False)
    """
    try:
        return core(system).rule.program.timed
    except NotApplicable:
        return False


def step_maps(system: System, times: np.ndarray) -> StepMaps:
    if not changes_with_t(system):
        return maps_of(frozen_or_none(system))
    return _edges(system).maps(times)


def frozen_radius(system: System, times: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """The spectral radius of each step's frozen map at each of its values of S."""
    radius = np.full(eigenvalues.shape, np.nan)
    with np.errstate(all="ignore"), suppress(NotApplicable):
        if core(system).is_given:
            return radius
        for rows, case, values in _edges(system).cases_at(times):
            if not isinstance(case, str):
                radius[rows] = case.radius(values, eigenvalues[rows].T).T
    return radius


def unclipped(traced: Trace, rows: np.ndarray) -> np.ndarray:
    """Whether the step from each row of (state..., t) takes the branches of the frozen map."""
    assert traced.rule is not None
    guard = core_of(traced.rule).guard
    loss = traced.loss
    assert guard is not None and loss is not None
    program = traced.program.derive(
        lambda inputs, values: [guard_holds(guard, loss, traced.layout.split(inputs), values)]
    )
    return batched(program, traced.values)(rows)[:, 0] == 1


def why_no_w(system: System) -> str:
    """The reason why no step has a threshold, or nothing if some step may have one."""
    try:
        if not changes_with_t(system):
            frozen(system)
            return ""
    except NotApplicable as error:
        return str(error)
    times = system.t + np.unique(np.geomspace(1, 1e9, 300).astype(int))
    cases = [case for _, case, _ in _edges(system).cases_at(times)]
    return str(cases[0]) if all(isinstance(case, str) for case in cases) else ""


def require_w(system: System) -> None:
    """Decline a system at none of whose steps there is a w.

    Args:
        system: What `dynsys.system` returned.

    Raises:
        NotApplicable: With the reason why no step has a threshold.

    Examples:
        >>> from dynsys.toolkit import require_w
        >>> require_w(dynsys.system("adam"))
        >>> require_w(dynsys.system("sam"))
        Traceback (most recent call last):
        dynsys.model.errors.NotApplicable: ...
    """
    if reason := why_no_w(system):
        raise NotApplicable(reason)


def _edges(system: System) -> Edges:
    return system.derived("edges", lambda: Edges(core(system)))
