"""What a summary says of noise."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import Finding, caveats, conditions_of, number, observed, proved, share

from .variables import SENSES, digits_of, limit_error, ranges_of, sure_digits, withheld

MOST_RANGES = 3  # in one sentence
FEW_BURSTS = 0.02  # a share of steps above the edge, up to which the level is a fair guide
NAMES = {
    "almost_sure_limit": "almost-sure limit",
    "tail_index": "tail index",
    "variance": "variance",
    "w_level": "level of w",
}


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    missing = withheld(result)
    if "w_run" in result:
        yield from _level(result)
        source = "its median in that run" if "w_level" in missing else "that level"
        yield (
            f"The limits are those of the frozen map, with p held at {source}. The real p moves, "
            "and answers to the parameter, so they are not the optimizer's."
        )
    yield from filter(None, [result["scope"].item()])
    if result["flat"]:
        yield "The loss is flat in some directions, so the limits leave those out."
    if result["nearly_flat"]:
        yield "The loss is nearly flat in some directions, and the scans leave those out."
    if not _are_alike(result):
        yield observed(f"The mean is stable {_where(result, 'mean')}.")
    yield _mean_square(result)
    if "proof" in missing and "w_run" not in result:
        yield f"That is not proved: {missing['proof']}."
    if _are_alike(result) and "almost_sure_limit" not in missing:
        yield "Every step meets the same Hessian, so the mean and every run have that limit too."
    elif "almost_sure_limit" not in missing:
        where = _where(result, "almost_sure")
        yield observed(f"Almost every run is stable {where}{_accuracy(result)}.")
    yield from _spread(result)
    for key, name in NAMES.items():
        if key in missing and (key != "w_level" or "w_run" in result):
            yield f"No {name} is given: {missing[key]}."


def _are_alike(result: xr.Dataset) -> bool:
    """Whether all batches have one Hessian, so that the mean square needed no scan of its own."""
    return not result.sizes["mean_square_sample"]


def _rounded(value: float, digits: int) -> str:
    """To the digits that hold; a rough figure says that it is one."""
    if digits >= 2 or not 0 < abs(value) < np.inf:
        return number(value, max(digits, 2))
    return f"about {number(value, 2)}"


def _where(result: xr.Dataset, sense: str, is_proved: bool = False) -> str:
    name = result["parameter"].item()
    ranges = ranges_of(result, sense)
    if not len(ranges):
        low, high = result["scanned"].values
        below = "" if np.isinf(high) else f" and below {number(high)}"
        return f"for no {name} {f'above {number(low)}{below}' if is_proved else 'that was tried'}"

    def between(low: float, high: float) -> str:
        first, last = (_rounded(end, digits_of(result, sense)) for end in (low, high))
        if first == last:
            return f"in a narrow range at {name} = {first}"
        if np.isinf(high):
            return f"for every {name} > {first}{'' if is_proved else ' that was tried'}"
        return f"for {first} < {name} < {last}"

    first, *later = (between(*ends) for ends in ranges[:MOST_RANGES])
    if len(ranges) > MOST_RANGES:
        later.append(f"in {len(ranges) - MOST_RANGES} more")
    return f"{first}, and again {' and '.join(later)}" if later else first


def _mean_square(result: xr.Dataset) -> Finding:
    if not result["mean_square_proved"]:
        return observed(f"The mean square is stable {_where(result, 'mean_square')}.")
    low, high = result["scanned"].values
    ranges = ranges_of(result, "mean_square")
    rest = ""
    if len(ranges) and ranges[-1, 1] < high:
        rest = (
            ", and for no greater value"
            if ranges[0, 0] == low
            else ", and nowhere else above " + number(low)
        )
        rest += "" if np.isinf(high) else f" below {number(high)}"
    return proved(f"The mean square is stable {_where(result, 'mean_square', True)}{rest}.")


def _accuracy(result: xr.Dataset) -> str:
    low = float(result["almost_sure_low"])
    high = float(result["almost_sure_high"])
    if low == high:
        return ""
    if result["almost_sure_method"] == "grid":
        error = number(limit_error(result), 1)
        return f", by a grid of directions, whose error in that limit is about {error}"
    return f", by sampling, which places that limit between {number(low, 3)} and {number(high, 3)}"


def _here(result: xr.Dataset) -> str:
    return f"At {result['parameter'].item()} = {number(result['value'])}"


def _spread(result: xr.Dataset) -> Iterator[Finding]:
    total = float(result["total_variance"])
    of_x = "x" if result["variance"].ndim == 0 else "x, summed over its coordinates,"
    if "w_run" in result:
        if np.isfinite(total):
            yield observed(
                f"In the same approximation the variance of {of_x} is {number(total, 3)}."
            )
        return
    if np.isfinite(total):
        ending = f"settles at {number(total)}" if total else "falls to 0"
        yield observed(f"{_here(result)} the variance of {of_x} {ending}.")
    elif np.isinf(total) and result["flat"] and _is_inside(result, "mean_square"):
        yield observed(
            f"{_here(result)} x wanders along directions in which the loss is flat, so its "
            "variance grows without bound."
        )
    elif np.isinf(total):
        yield observed(
            f"{_here(result)} the mean square is not stable, so the variance is infinite."
        )
    index = float(result["tail_index"])
    if np.isinf(index):
        yield observed(
            "Under additive normal noise every moment of the distance to a minimum is finite."
        )
    elif index > 0:
        error = float(result["tail_index_error"])
        accuracy = f" (to about {number(max(error, 1e-4 * index), 1)})" if error else ""
        shown = _rounded(index, sure_digits(index, error, 4))
        yield observed(
            f"The tail index is {shown}{accuracy}: under additive noise, moments of "
            "that order and above are infinite."
        )


def _is_inside(result: xr.Dataset, sense: str) -> bool:
    value = float(result["value"])
    first = float(result["scanned"][0])
    return any(
        low < value < high or value == low == first for low, high in ranges_of(result, sense)
    )


def _level(result: xr.Dataset) -> Iterator[Finding | str]:
    level = float(result["w_level"])
    mean = float(result["w_run"])
    if np.isfinite(level):
        yield (f"In an approximation, which holds p at its mean, w settles at {number(level, 4)}.")
    if not np.isfinite(mean):
        return
    steps = int(result["last_step"] - result["t"][0])
    error = float(result["w_run_error"])
    above = float(result["share_above_edge"])
    yield observed(
        f"Over the second half of a real run of {steps:,} steps "
        f"w averages {number(mean, 4)} ± {number(error, 1)}, and is above the edge in "
        f"{share(above, 1)} of the steps measured."
    )
    if np.isfinite(level) and above > FEW_BURSTS:
        yield "The run still crosses the edge, which the approximation ignores, so it is rough."
    drift = abs(float(result["w_run_drift"]))
    if drift > max(0.01 * mean, 2.5 * float(result["w_run_spread"])):
        yield "w is still drifting in that run; give it more `steps`."


def in_brief(result: xr.Dataset) -> Iterator[Finding]:
    noise = result.attrs["gradients"]
    opening = f"With {noise}" if noise else "With the full gradient"
    if "w_run" in result:
        if np.isfinite(result["w_run"]):
            level = result["w_level"]
            predicted = f"; an approximation gives {number(level, 4)}" if np.isfinite(level) else ""
            yield observed(
                f"{opening}, w averages {number(result['w_run'], 4)} late in a run, where the edge "
                f"is at 2{predicted}."
            )
        return
    senses = [sense for sense in SENSES if f"{sense}_limit" not in withheld(result)]
    clauses = [f"{SENSES[sense]} {_where(result, sense)}" for sense in senses]
    if _are_alike(result):
        stable = f"the rule is stable {_where(result, 'mean')}"
    else:
        stable = "; ".join([clauses[0].replace("the mean", "the mean is stable", 1), *clauses[1:]])
    yield observed(f"{opening}, {stable}{conditions_of(result)}.")
