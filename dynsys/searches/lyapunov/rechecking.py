"""Reading a stored certificate back, by the checks alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dynsys.checks import piecewise, smooth_weights
from dynsys.checks.admissible import admissible
from dynsys.checks.linear import linear_map
from dynsys.checks.thresholds import threshold_holds
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import frozen_of
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable
from dynsys.searches.lyapunov.certificate import Certificate, of_linear, with_function
from dynsys.searches.lyapunov.derived import Derived, proposed_weight
from dynsys.searches.lyapunov.search import Searched


def recheck_certificate(
    traced: Trace,
    hypotheses: Mapping[str, Sequence[Any]],
    method: str,
    nodes: np.ndarray | None,
    weight: np.ndarray | None,
) -> Certificate:
    """The most that a stored weight proves, by the checks alone.

    Args:
        traced: The stored trace that a checker receives.
        hypotheses: The certificate's `hypotheses`.
        method: Its `method`: linear, derived, searched or none.
        nodes: The values of w at which its weight is stored, if that depends on w.
        weight: P, or P at each of the nodes.

    Returns:
        A certificate, whose verdict is "unknown" if nothing is proved.

    Examples:
        >>> from dynsys.toolkit import find_certificate, recheck_certificate
        >>> found = find_certificate(dynsys.system("gd"))
        >>> stored = (found.traced, found.hypotheses, found.method, found.nodes)
        >>> [recheck_certificate(*stored, P).verdict for P in (found.weight, -found.weight)]
        ['proved', 'unknown']
    """
    if "entries" in hypotheses:
        linear = linear_map(traced)
        if method == "linear" and weight is not None and linear.holds(weight):
            return of_linear(traced, linear, "proved", weight)
        is_refuted = method == "none" and linear.is_stable() is False
        return of_linear(traced, linear, "refuted" if is_refuted else "unknown", None)

    frozen = frozen_of(traced)
    if frozen is None or not threshold_holds(frozen.family, frozen.threshold):
        raise NotApplicable("the frozen map's threshold is not proved")
    ceilings = hypotheses.get("ceilings", ())
    problem = admissible(frozen, traced, hypotheses["buffers"], lambda _: ceilings)
    bare = Certificate(traced, problem=problem, starts=hypotheses["buffers"])
    if nodes is None or weight is None:
        return bare
    if method == "derived":
        formula, critical = proposed_weight(problem)
        derived = Derived(formula, smooth_weights.reach(problem, formula, critical))
        due = derived.at(nodes)
        is_stored = due.shape == weight.shape and np.allclose(weight, due, rtol=1e-11, atol=0)
        return with_function(bare, problem, derived) if is_stored and derived.reach else bare
    holds = method == "searched" and nodes[-1] <= EDGE and piecewise.holds(problem, nodes, weight)
    return with_function(bare, problem, Searched(nodes, weight)) if holds else bare
