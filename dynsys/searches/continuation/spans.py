"""The parameters that continuation varies, and how far it may take them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model import values
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import System


@dataclass(frozen=True)
class Free:
    """A parameter that varies, and the part of its span that its range allows."""

    name: str
    slots: list[int]
    low: Fraction
    high: Fraction
    endings: tuple[str, str]


def read_free(system: System, name: str | None, span: Any) -> Free:
    traced = trace(system).autonomous
    if name is None and not traced.slots:
        raise NotApplicable("the map has no parameter to vary")
    name = traced.slots[0] if name is None else system.parameter_name(name)
    slots = traced.slots_of(name)
    value = system.parameters[name]
    allowed = system.variables[name].range
    if len(slots) > 1:
        raise InputError(f"{name} has several entries, and continuation varies one number")
    if span is not None and not isinstance(span, str) and np.shape(span) == (2,):
        span = sorted(values.exact(end, "span") for end in span)
    if span is None:
        span = sorted([value / 2, 2 * value or 1])
    ends = list(values.span(span, "span"))
    endings = [f"{name} reaches the end of its span"] * 2
    for side, (bound, outward) in enumerate([(allowed.low, -1), (allowed.high, 1)]):
        if bound is not None and (ends[side] - bound) * outward >= 0:
            inset = 0 if bound in allowed else (ends[1] - ends[0]) / 10**9
            ends[side] = bound - outward * inset
            endings[side] = f"{name} reaches the edge of its range, {allowed}"
    if ends[0] >= ends[1]:
        raise InputError(f"the span lies outside the range of {name}, {allowed}")
    for end in ends:
        _require_same_limit(trace(system), name, slots[0], end)
    return Free(name, slots, ends[0], ends[1], (endings[0], endings[1]))


def _require_same_limit(traced: Trace, name: str, slot: int, value: Fraction) -> None:
    """The limit in t is a formula in the parameter only while that keeps the schedule's shape."""
    if not traced.timed:
        return
    values = (*traced.values[:slot], value, *traced.values[slot + 1 :])
    point = [*np.random.default_rng(0).uniform(0.1, 1, traced.size), 0]
    programs = traced.autonomous.program, replace(traced, values=values).autonomous.program
    here, there = (program.at(on_floats, values)(point) for program in programs)
    if not np.allclose(here, there, rtol=1e-9, equal_nan=True):
        raise NotApplicable(f"the rule's limit in t has another form at {name} = {float(value):g}")


def bounds_of(frees: Sequence[Free]) -> np.ndarray:
    return np.array([(free.low, free.high) for free in frees], float)
