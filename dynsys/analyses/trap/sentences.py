"""What a `trap` result says."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    Finding,
    bound,
    caveats,
    conditions_of,
    number,
    observed,
    plural,
    proved,
    with_warning,
)

DIGITS = 5
MOST_TOLD = 8  # parts that get a sentence
MOST_ABSENCES = 4


def _range(low: xr.DataArray, high: xr.DataArray) -> str:
    return f"[{bound(low, DIGITS, upward=False)}, {bound(high, DIGITS, upward=True)}]"


def _starts(result: xr.Dataset) -> str:
    """Rounded inward, so that each start that is named is covered."""
    parts = []
    for name, low, high in zip(*(result[key].values for key in ("entry", "box_low", "box_high"))):
        inward = ((bound(low, n, upward=True), bound(high, n, upward=False)) for n in range(10, 17))
        ends = next((f"in [{a}, {b}]" for a, b in inward if float(a) < float(b)), None)
        parts.append(f"{name} {ends or f'= {number(low / 2 + high / 2, 15)}'}")
    return ", ".join(parts)


def _mean(result: xr.Dataset) -> str:
    means = _range(result["mean_low"].min(), result["mean_high"].max())
    return f"the long-run mean of {result['quantity'].item()} lies in {means}"


def in_brief(result: xr.Dataset) -> Finding | str:
    if result["verdict"] != "proved":
        return "No region was found that traps every orbit from the box."
    sentence = f"From every start with {_starts(result)}, {_mean(result)}{conditions_of(result)}."
    return proved(with_warning(result, sentence))


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    if result["verdict"] != "proved":
        yield f"No region was found that traps {_starts(result)}: {result['reason'].item()}."
        return
    quantity = result["quantity"].item()

    def claim(sentence: str) -> Finding:
        return proved(f"{sentence}{conditions_of(result)}.")

    states = zip(result["entry"].values, result["state_low"], result["state_high"])
    kept = [f"{name} in {_range(low, high)}" for name, low, high in states]
    if quantity not in result["entry"].values:
        kept.append(f"{quantity} in {_range(result['always_low'], result['always_high'])}")
    if "limit" in result.attrs:
        yield "Orbits here are those of that map. The rule's own may leave these bounds."
    yield claim(f"Every orbit from {_starts(result)} keeps {', '.join(kept)} for ever")
    if "may_follow" in result and (absent := _absences(result["may_follow"])):
        yield claim(f"On those orbits {absent}")
    count = result.sizes["part"]
    where = "one part" if count == 1 else f"one of {count} parts"
    yield claim(f"Each ends in {where} of that region, and on each {_mean(result)}")
    for k in range(min(count, MOST_TOLD)):
        part = result.isel(part=k)
        is_news = "may_follow" in result and (part["part_may_follow"] != result["may_follow"]).any()
        absent = _absences(part["part_may_follow"]) if is_news else ""
        yield claim(
            f"Once an orbit stays in part {k}, {quantity} is in {_range(part['low'], part['high'])}"
            f" and its long-run mean in {_range(part['mean_low'], part['mean_high'])}"
            + (f"; {absent}" if absent else "")
        )
    if count > MOST_TOLD:
        yield f"The table has the other {plural(count - MOST_TOLD, 'part')}."
    yield "The bounds cover unstable orbits too, and a part may hold no orbit at all."
    if np.isfinite(result["run_mean"]):
        steps = result.sizes["t"] - result.sizes["t"] // 2
        yield observed(
            f"Over the last {plural(steps, 'step')} of one run from the box, the mean of "
            f"{quantity} is {number(result['run_mean'], DIGITS)}{conditions_of(result)}."
        )


def _absences(may_follow: xr.DataArray) -> str:
    labels = may_follow["label"].values
    matrix = may_follow.values
    occurs = matrix.any(axis=1)
    if occurs.sum() == 1:
        return f"every step is '{labels[occurs][0]}'"
    phrases = []
    # Beside a cone that label is for its boundary alone, and would be misread.
    is_plain = (labels != "supercritical") | ("supercritical aligned" not in labels)
    if names := " or ".join(f"'{label}'" for label in labels[~occurs & is_plain]):
        phrases.append(f"no step is {names}")
    occurs &= is_plain
    # The labels for boundaries would bury the transitions that matter, so they go last.
    is_boundary = np.isin(labels, ("on the edge", "neutral"))
    absent = np.argwhere(~matrix & occurs & occurs[:, None])
    absent = absent[np.argsort(is_boundary[absent].sum(axis=1), kind="stable")]
    pairs = [f"'{labels[i]}' → '{labels[j]}'" for i, j in absent[:MOST_ABSENCES]]
    if pairs:
        others = len(absent) - len(pairs)
        more = f" or {plural(others, 'other transition')}" if others else ""
        phrases.append(f"no step makes the transition {' or '.join(pairs)}{more}")
    return ", and ".join(phrases)
