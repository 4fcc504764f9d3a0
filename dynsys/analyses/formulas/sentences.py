"""What each formula claims, in words."""

import json
from collections.abc import Iterator

import xarray as xr

from dynsys.toolkit import (
    CROSSINGS,
    Claim,
    Finding,
    Formula,
    caveats,
    conditions_of,
    number,
    observed,
    proved,
    with_warning,
)

from .variables import TOPICS, claims_in

TOUCH = "a multiplier touches the unit circle and turns back"


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    if scope := result["scope"].item():
        yield scope
    state = proved if result["proved"].any() else observed
    sentences = {"threshold": _threshold, "lyapunov": _lyapunov, "cone": _cone, "two_cycle": _cycle}
    for topic, claim in claims_in(result).items():
        shown = {name: Formula(text).plain for name, text in claim.formulas.items()}
        if "threshold_polynomial" in shown:
            yield observed(
                f"At the given parameters, S* = {number(result['threshold'])} is the least "
                f"positive root in {result['sharpness_name'].item()} of "
                f"{shown['threshold_polynomial']}."
            )
        else:
            yield state(f"{sentences[topic](result, shown)} {_region(claim)}")
    for topic, reason in zip(result["missing"].values, result["reason"].values):
        yield f"No formula for {TOPICS[topic]}: {reason}."
    if names := result["as_given"].item():
        yield f"These keep their given values throughout: {names}."


def overview(result: xr.Dataset) -> Iterator[Finding]:
    claim = claims_in(result).get("threshold")
    if claim is None or "threshold" not in claim.formulas or claim.crossing == "none":
        return
    region = Formula(claim.conditions).plain
    sentence = (
        "With its preconditioner held fixed, the rule's edge of stability is at the sharpness "
        f"{Formula(claim.formulas['threshold']).plain}{region and f' wherever {region}'}"
        f"{conditions_of(result)}."
    )
    yield (proved if result["proved"].any() else observed)(with_warning(result, sentence))


def _region(claim: Claim) -> str:
    region = Formula(claim.conditions).plain
    return f"This holds wherever {region}." if region else "This needs no condition."


def _threshold(result: xr.Dataset, shown: dict[str, str]) -> str:
    s = result["sharpness_name"].item()
    notes = "" if s == "S" else f" The sharpness is written {s}, as the rule has an S of its own."
    if "coupled_decay" in shown:
        notes += f" In {s}, the curvature is raised by the coupled decay {shown['coupled_decay']}."
    if result["crossing"] == "none":
        return f"The frozen map is Schur stable at every positive sharpness {s}.{notes}"
    return (
        f"The frozen map is Schur stable for 0 < {s} < S* = {shown['threshold']}, where "
        f"{(CROSSINGS | {'touch': TOUCH})[result['crossing'].item()]}.{notes}"
    )


def _quadratic(result: xr.Dataset) -> str:
    return f"On a quadratic of curvature {result['curvature'].item():.15g} with its minimum at 0"


def _lyapunov(result: xr.Dataset, shown: dict[str, str]) -> str:
    w = result["w_name"].item()
    if "cutoff" in shown:
        end = f"the cutoff {shown['cutoff']}"
    else:
        end = f"2 and {shown['cutoff_polynomial']} is positive from 0 up to {w}"
    fall = ""
    if "fall_ratio" in shown:
        buffers = result["nonnegative"].item()
        fall = (
            f" It uses that a step leaves at least {shown['fall_ratio']} times the part of p that "
            f"can fall{buffers and f', given {buffers} ≥ 0'}."
        )
    start = next(iter(json.loads(result.attrs["start"]).values()))
    which = f" of the first coordinate and its own {w}" if isinstance(start, list) else ""
    s = result["sharpness_name"].item()
    return (
        f"{_quadratic(result)}, the function {shown['lyapunov']}{which} never rises, and falls "
        f"over any two steps unless it is 0, while {w} = 2{s}/S* is positive and below {end}.{fall}"
    )


def _cone(result: xr.Dataset, shown: dict[str, str]) -> str:
    x = next(iter(json.loads(result.attrs["start"])))
    return (
        f"{_quadratic(result)}, the frozen map keeps the cone {x}*({shown['cone']}) > 0 at every "
        f"{result['w_name'].item()} above {shown['cone_from']}."
    )


def _cycle(result: xr.Dataset, shown: dict[str, str]) -> str:
    x = next(iter(json.loads(result.attrs["start"])))
    return (
        f"{_quadratic(result)}, the rule has a two-cycle on which each coordinate of {x} "
        f"alternates between ±{_bracketed(shown['two_cycle'])}."
    )


def _bracketed(text: str) -> str:
    """Only if it is a sum."""
    depth = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == " " and not depth:
            return f"({text})"
    return text
