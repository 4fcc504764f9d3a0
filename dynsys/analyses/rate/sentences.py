"""What a `rate` result says."""

import json
import math
from collections.abc import Iterator
from typing import Any

import xarray as xr

from dynsys.toolkit import Finding, bound, number, observed, plural, proved

from .variables import CYCLE, tuned_values


class _Words:
    """The result's single values, and the phrases that several sentences share."""

    def __init__(self, result: xr.Dataset) -> None:
        self.result = result
        self.claim = proved if self["proved"] else observed
        tuned = ", ".join(f"{name} = {value!r}" for name, value in tuned_values(result).items())
        self.subject = f"with {tuned}, {self['scope']}" if tuned else self["scope"]
        self.subject = self.subject[0].upper() + self.subject[1:]
        self.loss = f"{number(self['L'], 15)}-smooth, {number(self['mu'], 15)}-strongly convex loss"
        needs = [self["conserved"] and f"{self['conserved']} is 0", self["clocks"]]
        self.starts = f" at which {' and '.join(filter(None, needs))}" if any(needs) else ""
        self.where = "" if self["shows_in_x"] else ", judged by where it takes gradients, not by x"
        self.dimension = self["dimension"] and plural(self["dimension"], "dimension")

    def __getitem__(self, name: str) -> Any:
        return self.result.variables[name].values.item()

    def digits(self, rate: float) -> int:
        """Enough to tell a rate from 1."""
        return min(max(7, 4 - math.floor(math.log10(abs(1 - rate) or 1))), 15)


def _verdict(words: _Words) -> Finding | str:
    subject = words.subject
    match words["verdict"]:
        case "converges":
            where = words.dimension or "any dimension in which it takes this step"
            rate = bound(words["rate"], words.digits(words["rate"]), upward=True)
            return words.claim(
                f"{subject} converges on every {words.loss}, in {where}, and from every "
                f"start{words.starts}: after t steps its distance to the minimiser is at most a "
                f"constant times {rate}ᵗ."
            )
        case "cycles" if words["counterexample_period"] == 1:
            return words.claim(
                f"{subject} has an attracting fixed point at which its gradients are not all 0, on "
                f"a {words.loss}."
            )
        case "cycles":
            width = plural(words.result[CYCLE].shape[1], "dimension")
            where = words.dimension or f"{width}, with this step in each"
            return words.claim(
                f"{subject} has an attracting {words['counterexample_period']}-cycle on a "
                f"{words.loss} in {where}, though it converges on every such quadratic."
            )
        case "fails on a quadratic":
            return words.claim(
                f"{subject} fails to settle at the minimiser, from some starts, on a quadratic of "
                f"the class with curvature {number(words['worst_curvature'])}{words.where}."
            )
    if words["quadratic_low"] >= 1:
        return (
            f"{subject} is on the edge of stability on a quadratic, which does not say whether the "
            "rule itself converges."
        )
    if words["quadratic_high"] >= 1:
        return "On quadratics the rate is too near to 1 for a proof over the class to be sought."
    window, longest = words["longest_window"], words["longest_cycle"]
    function = (
        f"none was found with a window of up to {window}" if window >= 0 else "none was sought"
    )
    cycle = f"none was found of up to {plural(longest, 'step')}" if longest else "none was sought"
    if words.dimension:
        cycle += f" in {words.dimension}"
    return (
        f"{subject} may or may not converge on every {words.loss}. Of Lyapunov functions, "
        f"{function}; of cycles, {cycle}."
    )


def in_brief(result: xr.Dataset) -> Finding | str:
    return _verdict(_Words(result))


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    words = _Words(result)
    yield _verdict(words)
    low, high = words["quadratic_low"], words["quadratic_high"]
    digits = min(words.digits(high if low < 1 else 2) + 2, 15)
    yield words.claim(
        f"Its worst rate on quadratics of the class is between {bound(low, digits, upward=False)} "
        f"and {bound(high, digits, upward=True)}, at curvature {number(words['worst_curvature'])}"
        f"{words.where}."
    )
    if words["is_best_possible"]:
        gap = bound(words["rate"] - low, 1, upward=True)
        yield words.claim(f"So the rate is the best possible, to within {gap}.")
    elif words["verdict"] == "converges":
        is_quick = str(json.loads(result.attrs["options"]).get("quick")).lower() == "true"
        yield (
            f"Its Lyapunov function has a window of {words['window']}. The true rate may be lower, "
            "down to that of quadratics"
            + ("; without `quick` a lower one may be proved." if is_quick else ".")
        )
    elif words["verdict"] != "unknown":
        yield "dynsys.counterexample gives that loss and a start, as a system that can be run."
    yield from _notes(words)


def _notes(words: _Words) -> Iterator[str]:
    if "cut_short" in words.result:
        ending = ", and it spent its budget" if words["cut_short"] else ""
        yield f"Those values come from a local search{ending}, so better ones may exist."
    if "p" in words.result:
        yield "A frozen map's verdict is not the optimizer's, since p moves."
    if words["conserved"]:
        yield f"The rule never changes {words['conserved']}; all of this takes that to be 0."
    if words["clocks"]:
        yield f"All of this is about runs that start where {words['clocks']}."
    if words.dimension:
        yield "On another number of coordinates the rule takes another step, or cannot be traced."
    if not words["proved"]:
        yield "The rule has an irrational constant, which was rounded, so nothing is called proved."
