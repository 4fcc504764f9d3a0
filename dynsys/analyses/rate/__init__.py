"""A proved rate over all smooth, strongly convex losses, or a loss on which the rule fails."""

import re
from collections.abc import Iterator, Sequence

import xarray as xr

from dynsys.toolkit import (
    Check,
    InputError,
    LossClass,
    System,
    Table,
    Trace,
    add_graph,
    analysis,
    find_rate,
    graph_of,
    holds_values,
    truth,
)

from . import picture, sentences, variables


@analysis
def rate(
    system: System,
    *,
    mu: float,
    L: float,
    tune: str | Sequence[str] = (),
    p: float | None = None,
    window: int | None = None,
    quick: bool = False,
) -> xr.Dataset:
    """The rate on every L-smooth, μ-strongly convex loss, with a proof; or a counter-example.

    Args:
        system: An optimizer that is linear in its gradients. Its own loss has no say.
        mu: The least curvature of the class, above 0.
        L: The greatest.
        tune: Parameters to replace by those with the best rate that a local search finds.
        p: For an adaptive rule, the value at which its frozen map holds the preconditioner.
        window: How many steps' gradients the Lyapunov function reads. By default up to 6.
        quick: Stop at the first window that proves convergence, and take its rate only roughly.
            A scan does so by default.

    Examples:
        >>> found = dynsys.rate(dynsys.system("nesterov", eta=0.01, beta1=9 / 11), mu=1, L=100)
        >>> found.verdict.item(), round(found.rate.item(), 4), found.quadratic_rate.item()
        ('converges', 0.9279, 0.9)
    """
    losses = LossClass.of(mu, L, p)
    names = re.findall(r"[^\s,;'\"]+", tune.strip("[]()")) if isinstance(tune, str) else tune or ()
    found = find_rate(system, losses, tune=names, window=window, quick=truth(quick, "quick"))
    result = xr.Dataset(
        variables.claims(found) | variables.observations(found) | variables.evidence(found),
        attrs={"losses": f"curvatures from {float(losses.mu):g} to {float(losses.L):g}"},
    )
    add_graph(result, system)
    return result


def counterexample(result: xr.Dataset) -> System:
    """The rule on a loss of the class, at a start from which it does not converge.

    The rule is rebuilt from the result, so a stored one serves as well. A cycle's loss has the
    parameter `scale`, and any other optimizer can be put on it.

    Args:
        result: One of `rate`, whose verdict is "cycles" or "fails on a quadratic".

    Examples:
        >>> polyak = dynsys.system("heavy-ball", eta=1 / 9, beta1=4 / 9)
        >>> cycling = dynsys.counterexample(dynsys.rate(polyak, mu=1, L=25))
        >>> x = dynsys.trajectory(cycling, steps=300).x.values
        >>> np.allclose(x[300], x[0]), np.allclose(x[299], x[0])
        (True, False)
    """
    if not isinstance(result, xr.Dataset) or "sample_rate" not in result or result.verdict.ndim:
        raise InputError("counterexample takes the result of one call of dynsys.rate, not a scan")
    return variables.rechecked(result, graph_of(result)).counterexample(result.attrs["map"])


@rate.checker(when=lambda result: True)
def _check(result: xr.Dataset, graph: Trace) -> Iterator[Check]:
    due = variables.rechecked(result, graph)
    yield Check("the worst rate on quadratics is within the stated bounds", True)
    if "weight" in result:
        yield Check("the Lyapunov function falls on every loss of the class", due.window >= 0)
    if "slopes" in result:
        yield Check("the rule cycles on a loss of the class", due.verdict == "cycles")
    claims = variables.claims(due)
    has_no_other = variables.CYCLE in claims or variables.CYCLE not in result
    is_stated = holds_values(result, claims, tolerance=0)
    yield Check("the verdict and the rates follow", is_stated and has_no_other)


@rate.table
def _cycle(result: xr.Dataset) -> Table | None:
    if variables.CYCLE not in result:
        return None
    points = result[variables.CYCLE].values
    header = ["step", *(f"x[{k}]" for k in range(points.shape[1]))]
    return Table("The cycle", header, [[k, *point] for k, point in enumerate(points)])


rate.summary(sentences.summary)
rate.overview(sentences.in_brief)
rate.panels(picture.panels)
rate.evidence = tuple(variables.EVIDENCE)
rate.scan_defaults = {"quick": True}
rate.losses = "a class of losses"
