"""The measures that a sweep offers, and how each is read from a chunk of finished cells."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import narrow
from dynsys.engine.frozen.edge import EDGE
from dynsys.model import registry
from dynsys.model.errors import InputError, NotApplicable, unknown
from dynsys.model.system import System
from dynsys.model.values import tidy
from dynsys.sweeps import behaviour, tallies
from dynsys.sweeps.cells import Cells
from dynsys.sweeps.observables import observable
from dynsys.sweeps.records import Burst
from dynsys.sweeps.tallies import OBSERVED, Tally

CRUSHED = -25  # an exponent below this may be the logarithm of a rounding error


class Reading:
    """Finished cells, with what several measures share."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.plan = cells.plan
        self.tally = cells.tally

    @functools.cached_property
    def returns(self) -> behaviour.Returns:
        return behaviour.returns(self.cells)

    def mean(self, name: str) -> np.ndarray:
        return self.tally(name).value / (self.plan.end - self.plan.transient)

    @property
    def steps_with_w(self) -> np.ndarray:
        if "w_count" in self.plan.slots:
            return self.tally("w_count").value
        return np.where(np.isnan(self.cells.inverse), 0, self.plan.end - self.plan.transient)

    def exponents(self, name: str) -> np.ndarray:
        rates = self.rate(name)
        is_low = (rates < CRUSHED).reshape(len(rates), -1)
        if name == "spectrum":
            is_low |= self.cells.doubtful_modes
        asked = np.asarray(is_low.any(axis=1))
        is_low &= self.cells.is_superstable(asked, every_mode=name == "tangent")[:, None]
        return np.where(is_low.reshape(rates.shape), -np.inf, rates)

    def rate(self, name: str) -> np.ndarray:
        begin = self.plan.settled
        end = self.plan.end
        return self.cells.growth(name, begin, end) / (end - begin)

    @property
    def burst(self) -> Burst:
        """With NaN for what has not come."""
        return Burst(*(np.where(values > 0, values, np.nan) for values in self.cells.burst))

    def last(self) -> np.ndarray:
        times = range(self.plan.end - self.plan.keep + 1, self.plan.end + 1)
        return np.stack([narrow(self.cells.snapshots[t][:, 0]) for t in times], axis=1)

    def transitions(self) -> np.ndarray:
        return np.moveaxis(self.tally("transitions").counts, -1, 0)


@dataclass(frozen=True)
class Measure:
    description: str
    tallies: tuple[str, ...]
    read: Callable[[Reading], np.ndarray]
    dims: tuple[str, ...] = ()
    needs_edge: bool = False
    level: float = np.nan  # the value that divides stable from unstable, if one does


def _of_w(
    description: str, tally: str, read: Callable[[Reading], np.ndarray], level: float = np.nan
) -> Measure:
    return Measure(description, (tally,), read, needs_edge=True, level=level)


MEASURES = {
    "w_mean": _of_w(
        "the mean of w", "w_sum", lambda r: r.tally("w_sum").value / r.steps_with_w, EDGE
    ),
    "w_trough": _of_w("the least w", "w_low", lambda r: r.tally("w_low").value, EDGE),
    "w_peak": _of_w("the greatest w", "w_high", lambda r: r.tally("w_high").value, EDGE),
    "supercritical": _of_w(
        "the share of steps with w above 2",
        "above",
        lambda r: r.tally("above").value / r.steps_with_w,
    ),
    "crossings": _of_w("how many bursts begin", "crossings", lambda r: r.tally("crossings").bursts),
    "burst_start": _of_w(
        "the step at which the first burst begins", "burst", lambda r: r.burst.start
    ),
    "burst_end": _of_w("the step at which it falls back", "burst", lambda r: r.burst.end),
    "burst_peak": _of_w("the greatest w in that burst", "burst", lambda r: r.burst.peak, EDGE),
    "loss": Measure("the final loss", (), lambda r: r.cells.loss(r.plan.end)),
    "exponent": Measure(
        "the top Lyapunov exponent", ("tangent",), lambda r: r.exponents("tangent"), level=0
    ),
    "spectrum": Measure(
        "all Lyapunov exponents, descending",
        ("spectrum",),
        lambda r: -np.sort(-r.exponents("spectrum")),
        ("mode",),
        level=0,
    ),
    "period": Measure(
        "the prime period at the end; 0 if none was found",
        (),
        lambda r: r.returns.period.astype(float),
    ),
    "transitions": Measure(
        "steps from one regime to the next",
        ("transitions",),
        Reading.transitions,
        ("source", "target"),
    ),
    "last": Measure("the last values of the first state", (), Reading.last, ("point",)),
    "behaviour": Measure(
        ", ".join(behaviour.BEHAVIOURS),
        behaviour.TALLIES,
        lambda r: np.array(behaviour.BEHAVIOURS)[behaviour.classify(r.cells, r.returns)],
    ),
}
_OTHER_NAMES = {
    "behavior": ["behaviour"],
    "burst": ["burst_start", "burst_end", "burst_peak"],
    "first_burst": ["burst_start", "burst_end", "burst_peak"],
    "final_loss": ["loss"],
}


def choose(system: System, asked: Any) -> tuple[list[str], dict[str, Tally]]:
    """The names of the measures asked for, and the tallies that they need.

    `asked` is a name, a function, a mapping from names to functions, or a list of these.
    """
    names: list[str] = []
    needed: dict[str, Tally] = {}
    for entry in asked if isinstance(asked, list | tuple | set) else [asked]:
        if isinstance(entry, str) and ".py" in entry:
            entry = registry.load_name(entry)
        if callable(entry):
            entry = {getattr(entry, "__name__", "").replace("<lambda>", "") or "observable": entry}
        if not isinstance(entry, Mapping):
            names += _built_in_names(str(entry))
            continue
        for name, function in entry.items():
            is_taken = name in (*MEASURES, *names, "status")
            if is_taken or not callable(function) or not str(name).isidentifier():
                raise InputError(
                    f"the observable {name!r} must be a function, with a plain name that no other "
                    "measure has"
                )
            names.append(name)
            needed[OBSERVED + name] = observable(name, function, system)
    if not names:
        raise InputError(f"name at least one measure: {', '.join(MEASURES)}")
    for name in (name for name in names if name in MEASURES):
        if name == "loss" and not system.is_optimizer:
            raise NotApplicable("a plain map has no loss")
        needed |= {tally: tallies.built_in(tally, system) for tally in MEASURES[name].tallies}
    return list(dict.fromkeys(names)), needed


def _built_in_names(text: str) -> Iterator[str]:
    for word in tidy(text).lower().replace("-", "_").replace(",", " ").split():
        if word not in (*MEASURES, *_OTHER_NAMES):
            raise unknown("measure", word, MEASURES)
        yield from _OTHER_NAMES.get(word, [word])


def measure(name: str) -> Measure:
    if name in MEASURES:
        return MEASURES[name]
    return Measure(f"the mean of {name}", (), lambda r: r.mean(OBSERVED + name))


def read(cells: Cells, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Each measure and the status, by cell. A cell that failed has NaN."""
    reading = Reading(cells)
    found = {}
    for name in names:
        values = found[name] = measure(name).read(reading)
        if values.dtype == float:
            has_no_w = measure(name).needs_edge and reading.steps_with_w == 0
            values[~cells.alive | (cells.status == "stalled") | has_no_w] = np.nan
    return found | {"status": cells.status}
