"""The answers as the variables of a result, and the reason for each that is withheld."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import xarray as xr

from dynsys.toolkit import (
    EDGE,
    NoisyMap,
    NotApplicable,
    W,
    described,
    follow_states,
    from_run,
    note_preconditioner,
    texts,
)

SENSES = {"mean": "the mean", "mean_square": "the mean square", "almost_sure": "almost every run"}
LONGEST_RUN = 200_000  # steps, by default
MOST_KEPT = 3_000_000  # entries of the states of such a run
BLOCKS = 10  # of the run's second half, whose means give the error of its mean
WIDEST_BRACKET = 1.5  # the ratio of its ends, beyond which no almost-sure limit is given
MEANINGS = {
    "mean_limit": "where the mean first stops being stable",
    "mean_square_limit": "where the mean square first stops being stable",
    "almost_sure_limit": "where almost every run first stops being stable",
    "almost_sure_low": "a value below that, given the method's error",
    "almost_sure_high": "and one above it",
    "tail_index": "the order from which moments of x are infinite, under additive noise",
    "tail_index_error": "its estimated error; 0 if it is from a closed form",
    "w_level": "the level at which w settles; for an adaptive rule, an approximation",
}


class Answers:
    """A result in the making."""

    def __init__(self, noisy_map: NoisyMap) -> None:
        self.map = noisy_map
        self.result = xr.Dataset()
        self.withheld: dict[str, str] = {}
        self.ranges: list[tuple[str, float, float]] = []
        self.put(**dict.fromkeys(MEANINGS, np.nan))
        noisy_map.note(self.result)

    def put(self, **values: float) -> None:
        self.result.update({name: described(MEANINGS[name], values[name]) for name in values})

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except NotApplicable as error:
            self.withheld[name] = str(error)

    def add_fixed_w(self) -> None:
        with self.attempt("w_level"):
            self.put(w_level=self.map.w())

    def add_level(self, steps: int | None) -> None:
        """Also holds p: at that level, or else where the run has it."""
        system = self.map.system
        run = follow_states(system, steps or min(LONGEST_RUN, MOST_KEPT // len(system.state)))
        late = slice(run.usable // 2 + 1, run.usable + 1)
        w = run.sharpness.w
        self.result = from_run(run, {"w": described(W, w, "t")}).merge(
            self.result, combine_attrs="no_conflicts"
        )
        self.result.update(_statistics(w[late]))
        note_preconditioner(self.result, system)
        with self.attempt("w_level"):
            self.map.hold(self.map.level())
            self.put(w_level=self.map.w())
        if "w_level" in self.withheld:
            assert run.p is not None
            self.map.hold(np.median(run.p[late].floats(), axis=0) if run.usable else np.nan)

    def add_limits(self) -> None:
        for sense in SENSES:
            if sense == "almost_sure":
                with self.attempt("almost_sure_limit"):
                    self._add_scan(sense)
                    self._add_bracket()
            else:
                self._add_scan(sense)
        meaning = "how the Lyapunov exponent was found: exact, grid or sampled"
        self.result["almost_sure_method"] = described(meaning, self.map.method)
        meaning = "whether the limits are about the distance to a whole plane of minima"
        self.result["flat"] = described(meaning, self.map.is_flat)
        meaning = "whether the scans leave out directions of very slight curvature"
        self.result["nearly_flat"] = described(meaning, self.map.is_nearly_flat)
        with self.attempt("proof"):
            self.map.prove(self.result)
        meaning = "whether exact arithmetic confirmed the ranges of the mean square"
        self.result["mean_square_proved"] = described(meaning, "proof" not in self.withheld)

    def _add_scan(self, sense: str) -> None:
        found = self.map.stable(sense)
        self.put(**{f"{sense}_limit": found.limit(self.map.span)})
        self.ranges += [(sense, low, high) for low, high in found.ranges]
        dim = f"{sense}_sample"
        margins, errors = np.reshape(list(found.samples.values()), (-1, 2)).T
        values = np.array(list(found.samples), float)
        self.result.coords[dim] = described("values of the parameter", values, dim)
        if sense == "mean":
            self.result["mean_growth"] = described("that of log|E z| in a step", margins, dim)
        elif sense == "mean_square":
            gains = (1 + margins) / np.where((errors == 0) & (margins < 1), 1 - margins, np.nan)
            meaning = "the share of the variance that batches feed back; stable below 1"
            self.result["gain"] = described(meaning, gains, dim)
        else:
            meaning = "the growth of log|z| in a step, in almost every run"
            self.result["exponent"] = described(meaning, margins, dim)
            self.result["exponent_error"] = described("its estimated error", errors, dim)

    def _add_bracket(self) -> None:
        limit = float(self.result["almost_sure_limit"])
        crossings = self.map.stable("almost_sure").crossings
        _, low, high = next((each for each in crossings if each.value == limit), (limit,) * 3)
        self.put(almost_sure_low=low, almost_sure_high=high)
        if high - self.map.span.low > WIDEST_BRACKET * (low - self.map.span.low):
            self.put(almost_sure_limit=np.nan)
            self.ranges = [each for each in self.ranges if each[0] != "almost_sure"]
            raise NotApplicable(f"it was placed only between {low:.3g} and {high:.3g}")

    def add_spread(self) -> None:
        """The tail index and the variance, at the system's own value of the parameter."""
        variance = np.full(self.map.system.dimension, np.nan)
        with self.attempt("tail_index"):
            if self.map.is_adaptive:
                raise NotApplicable("p answers to each large gradient, which the frozen map omits")
            value, error = self.map.tail_index()
            self.put(tail_index=value, tail_index_error=error)
        with self.attempt("variance"):
            if self.map.is_adaptive and "w_level" in self.withheld:
                raise NotApplicable("for an adaptive rule it needs the level of w")
            variance = self.map.variance()
        meaning = "that of x in the long run"
        if len(variance) == 1:
            self.result["variance"] = described(meaning, variance[0])
        else:
            self.result["variance"] = described(meaning, variance, "coordinate")
        meaning = "its sum over the coordinates"
        self.result["total_variance"] = described(meaning, variance.sum())

    def finished(self) -> xr.Dataset:
        result = self.result
        senses, lows, highs = ([each[k] for each in self.ranges] for k in range(3))
        result["range_sense"] = texts("what is stable in each range", senses, "range")
        result["range_low"] = described("where it begins", np.array(lows, float), "range")
        result["range_high"] = described("where it ends", np.array(highs, float), "range")
        result["withheld_name"] = texts("what is not given", list(self.withheld), "withheld")
        result["withheld_reason"] = texts("and why", list(self.withheld.values()), "withheld")
        return result


def _statistics(w: np.ndarray) -> dict[str, xr.Variable]:
    w = w[~np.isnan(w)]
    if len(w) < BLOCKS:
        w = np.full(BLOCKS, np.nan)
    means = np.array([block.mean() for block in np.array_split(w, BLOCKS)])
    return {
        "w_run": described("the mean of w over the second half of a real run", w.mean()),
        "w_run_error": described("its standard error", means.std(ddof=1) / np.sqrt(BLOCKS)),
        "w_run_spread": described("the standard deviation of w there", w.std()),
        "w_run_drift": described(
            "w's change from the start to the end of that half", means[-1] - means[0]
        ),
        "share_above_edge": described("the share of those steps with w > 2", (w > EDGE).mean()),
    }


def ranges_of(result: xr.Dataset, sense: str) -> np.ndarray:
    """A row of (low, high) for each range in which it is stable in this sense."""
    ends = np.column_stack([result["range_low"], result["range_high"]])
    return ends[result["range_sense"].values == sense]


def sure_digits(value: float, error: float, most: int) -> int:
    """How many digits of a value stand in places that are no smaller than its error."""
    if not (error > 0 and 0 < abs(value) < np.inf):
        return most
    return int(np.clip(np.floor(np.log10(abs(value))) - np.ceil(np.log10(error)) + 1, 0, most))


def limit_error(result: xr.Dataset) -> float:
    """That of the almost-sure limit."""
    low, limit, high = (float(result[f"almost_sure_{end}"]) for end in ("low", "limit", "high"))
    return max(high - limit, limit - low)


def digits_of(result: xr.Dataset, sense: str) -> int:
    """How many hold in the ends of its ranges, going by the first."""
    if sense != "almost_sure":
        return 6
    most = {"exact": 6, "grid": 4, "sampled": 3}[result["almost_sure_method"].item()]
    return sure_digits(float(result["almost_sure_limit"]), limit_error(result), most)


def withheld(result: xr.Dataset) -> dict[str, str]:
    return dict(zip(*(result[f"withheld_{part}"].values.tolist() for part in ("name", "reason"))))
