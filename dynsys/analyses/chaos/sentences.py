"""What a `chaos` result says."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import Finding, bound, caveats, conditions_of, number, observed, plural, proved

NO_ATTRACTOR = (
    "Positive entropy need not mean a chaotic attractor: the chaotic orbits may repel, so that "
    "almost every run ends elsewhere."
)


def least_entropy(result: xr.Dataset) -> str:
    return bound(result["entropy"], 4, upward=False)


def _lateness(result: xr.Dataset) -> str:
    if result.attrs.get("limit_period", 1) > 1:
        return ", in the steps that repeat for large t"
    return conditions_of(result)


def _verdict(result: xr.Dataset) -> Finding | str:
    if result["verdict"] == "proved":
        subject = "The rule" if "limit" in result.attrs else "The map"
        return proved(
            f"{subject} has a horseshoe, and its topological entropy is at least "
            f"{least_entropy(result)} per step{_lateness(result)}."
        )
    if not result["is_exact"]:
        return "The rule has an irrational constant, which was rounded, so no proof was sought."
    return "No horseshoe was found, which does not show that there is none."


def _exponent(result: xr.Dataset) -> Finding | str:
    exponent, error = float(result["exponent"]), float(result["standard_error"])
    if np.isnan(exponent):
        return "No Lyapunov exponent could be measured along the run."
    spread = f" ± {error:.1g}" if error > 1e-4 * abs(exponent) else ""
    return observed(
        f"From step {int(result['transient']):,} to {int(result['last_step']):,}, the run's top "
        f"Lyapunov exponent is {number(exponent, 3)}{spread} per step."
    )


def in_brief(result: xr.Dataset) -> Iterator[Finding | str]:
    yield _verdict(result)
    yield _exponent(result)
    if result["verdict"] == "proved":
        yield NO_ATTRACTOR


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    yield from in_brief(result)
    if result["verdict"] == "proved":
        yield (
            f"The proof has {plural(result['covering_count'], 'covering')} among "
            f"{int(result['box_count']):,} boxes. The true entropy may be higher."
        )
    elif "limit" in result.attrs:  # the run's exponent may be that of its early steps
        return
    elif result["is_exact"] and result["exponent"] > 3 * result["standard_error"] + 1e-3:
        yield "The exponent is positive, so more `boxes` or another `init` may find one."
