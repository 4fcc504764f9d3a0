"""What a summary says of a certificate."""

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    EDGE,
    Finding,
    bound,
    caveats,
    conditions_of,
    known_part,
    number,
    observed,
    plural,
    proved,
)


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    method = result["method"].item()
    verdict = result["verdict"].item()
    if method == "linear":
        yield from _linear_summary(result)
    elif method != "none":
        yield from _adaptive_summary(result)
    if verdict == "refuted":
        yield proved(f"Refuted: {result['reason'].item()}.")
    elif verdict == "unknown":
        yield f"{'No certificate' if method == 'none' else 'Unknown'}: {result['reason'].item()}."
    if result.get("cut_short"):
        yield "The search spent its budget, so a function with a higher cutoff may well exist."
    if "witness" in result:
        limit = math.ceil(float(result["upper_limit"]) * 1e6) / 1e6
        yield proved(
            f"No such function reaches {limit}: an admissible sequence of "
            f"period {result.sizes['phase']} is unstable there. It need not be an orbit of the "
            "optimizer."
        )
    elif "upper_limit" in result:
        yield observed("No unstable admissible sequence was found below the edge.")


def _runs(result: xr.Dataset) -> str:
    if result["converges_globally"]:
        return "every run"
    return f"every run of that {'limit' if np.isfinite(result['cutoff']) else 'map'}"


def _linear_summary(result: xr.Dataset) -> Iterator[Finding]:
    step = (
        "step"
        if np.isfinite(result["cutoff"]) or "limit" not in result.attrs
        else "step of that map"
    )
    converges = (
        f"{_runs(result)} converges" if result["whole_state"] else f"x converges in {_runs(result)}"
    )
    yield proved(f"The map is linear and Schur stable: zᵀPz falls on every {step}, so {converges}.")


def _unclipped(result: xr.Dataset) -> str:
    return " and no clip acts" if result.get("has_clips") else ""


def _adaptive_summary(result: xr.Dataset) -> Iterator[Finding | str]:
    falls = (
        "falls on every step"
        if result["method"] == "searched"
        else "never rises, and falls over any two steps,"
    )
    yield proved(
        f"A Lyapunov function {falls} while w stays below "
        f"{bound(result['cutoff'], 9, upward=False)}{_unclipped(result)}."
    )
    if result.get("modes", 1) > 1:
        yield (
            f"It is a sum over the loss's {int(result['modes']):,} modes, which the rule moves "
            "separately for any p. Each has its own w, and the greatest is the run's."
        )
    if left_out := int(result.get("left_out", 0)):
        yield (
            f"It says nothing of {plural(left_out, 'direction')} in which the loss is flat or the "
            "rule holds x still."
        )
    if result["limit_converges"]:
        w_max = bound(result["w_max"], 6, upward=True)
        whose = " of the loss plus the rule's decay" if result.get("has_decay") else ""
        yield proved(
            f"w cannot exceed {w_max}, so {_runs(result)} converges to the minimum{whose}."
        )
        if buffers := result["nonnegative"].item():
            yield f"That is for any start with {buffers} at or above 0."
    run = known_part(result)
    below = (run["w"] < result["cutoff"]).values
    if len(factors := run["contraction"][1:][below[1:] & below[:-1]].dropna("t")):
        yield observed(
            f"On this run's {plural(len(factors), 'such step')}, the median factor on it is "
            f"{number(factors.median(), 4)} and the worst {number(factors.max(), 9)}."
        )


def convergence_in_brief(result: xr.Dataset) -> Iterator[Finding]:
    if result["converges_globally"]:
        buffers = result["nonnegative"].item() if "nonnegative" in result else ""
        starts = f"every start with {buffers} at or above 0" if buffers else "every start"
        subject = "The iterate x" if "loss" in result.attrs else "The run"
        yield proved(f"{subject} converges from {starts}.")
    elif result["verdict"] == "refuted" and "whole_state" in result and "limit" not in result.attrs:
        yield proved("The map is linear and not stable, so no one point attracts every run.")


def cutoff_in_brief(result: xr.Dataset) -> Iterator[Finding | str]:
    method = result["method"].item()
    if method == "none":
        yield f"No Lyapunov function was found{conditions_of(result)}: {result['reason'].item()}."
    elif method == "linear":
        subject = "the map is" if result["whole_state"] else "x and the states that it needs are"
        yield proved(
            f"A quadratic Lyapunov function shows that {subject} stable{conditions_of(result)}."
        )
    else:
        percent = bound(float(result["cutoff"]) * 50, 5, upward=False)
        part = "" if result["cutoff"] == EDGE else f"{percent}% of "
        scope = " of the curved directions that move" if result.get("left_out") else ""
        yield proved(
            f"While the sharpness stays below {part}the edge of stability{_unclipped(result)}, a "
            f"Lyapunov function{scope} never rises{conditions_of(result)}."
        )
        if "witness" in result:
            percent = bound(float(result["upper_limit"]) * 50, 5, upward=True)
            yield proved(
                f"No such function reaches {percent}% of the edge{conditions_of(result)}: the "
                "bound on how fast p falls allows an unstable sequence, which no run need follow."
            )
    if not result["converges_globally"] and result["verdict"] != "refuted":
        yield "That every run converges is not proved."
