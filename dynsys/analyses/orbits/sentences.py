"""What a summary says of the cycles that were found."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    Finding,
    at_or_through,
    caveats,
    conditions_of,
    cycle_name,
    has_w,
    multipliers_text,
    number,
    observed,
    plural,
    point_text,
    proved,
    state_names,
)

LISTED = 6  # orbits that the summary describes one by one
NEUTRAL = 1e-12  # a multiplier this near to 1 is 1


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    count = result.sizes["orbit"]
    sought = f"of period dividing {int(result['searched_period'])}"
    found = f"{plural(count, 'orbit')} {sought}" if count else f"No orbit {sought}"
    if result.get("complete"):
        yield proved(
            f"{found} {'have' if count > 1 else 'has'} a point in the box, and no other does."
        )
    else:
        state = (
            "new ones had stopped appearing" if result["saturated"] else "there may well be more"
        )
        if (abs(result["multiplier"] - 1) < NEUTRAL).any():
            state = "one with a multiplier of 1 may stand for a whole family"
        yield observed(f"{found} found from {plural(result['starts'], 'start')}; {state}.")
    if "complete" in result and not result["complete"]:
        yield (
            f"The list is not proved complete: {plural(result.sizes['part'], 'part')} of the box "
            "stayed undecided."
        )
    if count > LISTED:
        periods, counts = np.unique(result["period"], return_counts=True)
        yield observed(
            "By prime period: "
            + ", ".join(f"{n:,} of period {p}" for p, n in zip(periods, counts))
            + "."
        )
        if result["proved"].any():
            yield proved(
                f"{int(result['proved'].sum()):,} of them exist with the prime period given."
            )
    for index in np.flatnonzero(result["stable"].values | (count <= LISTED))[:LISTED]:
        yield _one_orbit(result.isel(orbit=index), state_names(result)[0])


def _one_orbit(orbit: xr.Dataset, name: str) -> Finding:
    period = int(orbit["period"])
    kind = {"attracting": "An attracting", "marginal": "A marginal", "unknown": "A"}.get(
        orbit["stability"].item(), "An unstable"
    )
    # A proof can place a multiplier that is nearer to the circle than floats show.
    if orbit["stability_proved"] and orbit["stability"] == "marginal":
        kind = "An attracting" if orbit["stable"] else "A marginal or unstable"
    sentence = (
        f"{kind} {cycle_name(period)} {at_or_through(period)} {name} = {point_text(orbit[name][0])}"
    )
    if has_w(orbit) and orbit["w"].notnull().all():
        low = number(orbit["w"].min())
        high = number(orbit["w"].max())
        sentence += f", with w = {low}" if low == high else f", with w from {low} to {high}"
        sentence += ", below the edge" if orbit["subcritical_proved"] else ""
    sentence += f". {multipliers_text(orbit['multiplier'].values)}."
    if not orbit["proved"]:
        return observed(f"{sentence} Not proved: {orbit['reason'].item()}.")
    return proved(
        sentence
        if orbit["stability_proved"]
        else f"{sentence} Its stability is observed, not proved."
    )


def attractor_in_brief(result: xr.Dataset) -> Iterator[Finding]:
    """The first attracting cycle that is more than a point: runs near it never come to rest."""
    for index in np.flatnonzero(result["stable"].values & (result["period"].values > 1))[:1]:
        orbit = result.isel(orbit=index)
        claim = proved if orbit["proved"] and orbit["stability_proved"] else observed
        below = ", below the edge of stability," if orbit["subcritical_proved"] else ""
        yield claim(
            f"There is a cycle of period {int(orbit['period'])}{below} that attracts every run "
            f"that comes close enough{conditions_of(result)}."
        )


def census_in_brief(result: xr.Dataset) -> Iterator[Finding]:
    count = result.sizes["orbit"]
    period = int(result["searched_period"])
    found = plural(count, "cycle") if count else "no cycle"
    yield observed(f"A search found {found} whose period divides {period}{conditions_of(result)}.")
    if count:
        stable = int(result["stable"].sum())
        yield observed(
            f"Of the cycles found, {stable or 'none'} {'attract' if stable > 1 else 'attracts'}."
        )
