"""Finding a certificate: in closed form where there is one, and otherwise by a search."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dynsys.checks.admissible import Admissible, admissible
from dynsys.checks.linear import NotLinear, linear_map
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import frozen, frozen_or_none
from dynsys.engine.frozen.preconditioner_bounds import buffers_from_zero_up
from dynsys.engine.tracing.noisiness import require_no_noise
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.progress import stage
from dynsys.searches.lyapunov.certificate import (
    UNSTABLE_SEQUENCE,
    Certificate,
    missed_target,
    of_linear,
    with_function,
)
from dynsys.searches.lyapunov.derived import NoClosedForm, derive
from dynsys.searches.lyapunov.equation import solve
from dynsys.searches.lyapunov.mode_sums import propose_ceilings
from dynsys.searches.lyapunov.search import BRIEF, THOROUGH, Effort
from dynsys.searches.lyapunov.search import search as search_weight
from dynsys.searches.lyapunov.witness import find_witness


@stage("finding a certificate")
def find_certificate(
    system: System, *, search: bool = False, target: float | None = None, fall_back: bool = True
) -> Certificate:
    """A Lyapunov function for a system, and the cutoff in w below which it is proved to fall.

    Args:
        system: An optimizer on a quadratic, or a linear map.
        search: Look for a higher cutoff by semidefinite programming, and for the limit of such
            proofs.
        target: Make the verdict about this cutoff.
        fall_back: Search briefly, for some seconds at most, where no function has a closed form.

    Raises:
        NotApplicable: For a network, and for a plain map that is not linear.

    Examples:
        >>> from dynsys.toolkit import find_certificate
        >>> found = find_certificate(dynsys.system("adam"))
        >>> found.verdict, found.method, round(found.cutoff, 4)
        ('proved', 'derived', 1.9957)
    """
    starts = buffers_from_zero_up(system)
    found, lacks_closed_form = system.derived(
        f"certificate {starts}", lambda: _derived(system, starts)
    )
    if isinstance(found.problem, Admissible) and (search or (fall_back and lacks_closed_form)):
        found = _searched(found, found.problem, target, THOROUGH if search else BRIEF)
    if target is None or found.verdict != "proved" or not found.cutoff < target:
        return found
    is_refuted = found.witness is not None and found.witness.max() <= target
    return replace(
        found, verdict="refuted" if is_refuted else "unknown", reason=missed_target(target)
    )


def _derived(system: System, starts: Sequence[int]) -> tuple[Certificate, bool]:
    """The certificate in closed form, and whether all that it lacks is such a form."""
    require_no_noise(system)
    traced = trace(system)
    if not system.is_optimizer:
        return _solved(traced), False
    found = Certificate(traced, starts=starts)
    edge = frozen_or_none(system)
    try:
        if edge is None or not edge.family.marked:
            try:
                return _solved(traced), False
            except NotLinear:
                frozen(system)  # its own reason says more
                raise
        if edge.is_given or (traced.rule and traced.rule.marking):
            with suppress(NotLinear):  # at these parameters p may be a constant
                return _solved(traced), False
        problem = admissible(edge, traced, starts, propose_ceilings)
        found = replace(found, problem=problem)
        return with_function(found, problem, derive(problem)), False
    except NotApplicable as error:
        return replace(found, reason=str(error)), isinstance(error, NoClosedForm)


def _solved(traced: Trace) -> Certificate:
    linear = linear_map(traced)
    return of_linear(traced, linear, *solve(linear))


def _searched(
    found: Certificate, problem: Admissible, target: float | None, effort: Effort
) -> Certificate:
    floor = np.nan_to_num(found.cutoff)
    witness = find_witness(problem, floor)
    limit = float(EDGE if witness is None else witness.max())
    found = replace(found, upper_limit=limit, witness=witness)
    ceiling = min(limit, float(problem.top))
    if floor >= (target or ceiling * (1 - 1e-7)):
        return found
    try:
        better, is_cut_short = search_weight(
            problem, floor, ceiling, target if target and target < limit else None, effort
        )
    except NotApplicable as error:
        return found if floor else replace(found, reason=str(error))
    found = replace(found, is_cut_short=is_cut_short)
    if better is not None:
        return with_function(found, problem, better)
    if floor:
        return found
    if witness is not None and limit <= (target or EDGE):
        return replace(found, verdict="refuted", reason=UNSTABLE_SEQUENCE)
    kind = "the search" if effort is THOROUGH else "a brief search (search=True goes further)"
    return replace(found, reason=f"{kind} found neither a function nor an unstable sequence")
