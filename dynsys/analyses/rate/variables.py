"""A rate as the variables of a result, and back."""

import json

import numpy as np
import xarray as xr

from dynsys.toolkit import LossClass, Rate, Trace, described, exact, recheck_rate

CYCLE = "cycle_x"
TUNED = "best_"
SAMPLES = 65
# Each part of the evidence, with its dimensions.
EVIDENCE = {
    "curvature": ("the worst curvature, exactly", ()),
    "frame": ("F, in V = (Fξ)ᵀP(Fξ) + pᵀψ", ("row", "column")),
    "weight": ("P", ("row", "column")),
    "value_weight": ("p", ("point",)),
    "floor_multipliers": ("those that show V to be positive", ("from_point", "point")),
    "fall_multipliers": ("those that show V to fall", ("from_call", "call")),
    "slopes": ("the slopes that define the cycle's loss", ("piece", "coordinate")),
    "offsets": ("and their offsets", ("piece",)),
}


def claims(found: Rate) -> dict[str, xr.Variable]:
    """All that a checker computes again."""
    low, high = found.quadratic_bounds
    positions = found.cycle_positions
    method = found.method
    mu, L, p = found.losses
    stated = {
        "verdict": described("converges, cycles, fails on a quadratic, or unknown", found.verdict),
        "rate": described(
            "factor on the distance in a step, on every loss of the class", found.rate
        ),
        "quadratic_rate": described("the worst such factor on quadratics", _shortest(low, high)),
        "counterexample_period": described(
            "steps in the cycle; 0 if there is none", 0 if positions is None else len(positions)
        ),
        "is_best_possible": described("whether a quadratic is that slow", found.is_best_possible),
        "window": described("periods of gradients that V reads; −1 if there is no V", found.window),
        "mu": described("least curvature of the class", float(mu)),
        "L": described("greatest curvature of the class", float(L)),
        "quadratic_low": described("the quadratic rate is at least this", low),
        "quadratic_high": described("and below this", high),
        "worst_curvature": described("where it is reached", float(found.worst_curvature)),
        "shows_in_x": described("whether x itself is that slow", found.shows_in_x),
        "proved": described("false if an irrational constant was rounded", method.is_exact),
        "scope": described("what the verdict is about", _subject(found)),
        "conserved": described("what must start at 0", ", ".join(found.conserved)),
        "clocks": described("where what keeps time must start", ", ".join(found.clock_starts)),
        "dimension": described("the only one that this is about; else 0", found.dimension),
    }
    if method.is_frozen and p is not None:
        stated["p"] = described("the preconditioner of the frozen map", float(p))
    if positions is not None:
        stated[CYCLE] = described("x on the cycle", positions, ("step", "coordinate"))
    for name, value in found.tuned.items():
        stated[TUNED + name] = described(f"the best {name} that was found", float(value))
    return stated


def _subject(found: Rate) -> str:
    method = found.method
    subject = (
        f"the frozen map at p = {float(found.losses.p or 1):g}" if method.is_frozen else "the rule"
    )
    if not method.is_timed:
        return subject
    if not method.is_reached:
        return f"the limit of {subject} for large t"
    if method.period == 1:
        return f"{subject}, once it no longer depends on t,"
    return f"{subject}, once it repeats every {method.period} steps,"


def _shortest(low: float, high: float) -> float:
    """The decimal of fewest digits in a bracket."""
    rounded = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 18))
    return next((value for value in (0.0, *rounded) if low <= value < high), low)


def observations(found: Rate) -> dict[str, xr.Variable]:
    mu, L = map(float, found.losses[:2])
    # Tuned methods turn sharply near both ends.
    curvatures = np.unique([np.geomspace(mu, L, SAMPLES), np.linspace(mu, L, SAMPLES)])
    seen = {
        "sample_curvature": described("curvature of a quadratic", curvatures, "sample"),
        "sample_rate": described("the rate on it", found.on_quadratics(curvatures), "sample"),
        "longest_window": described("that was to be tried", max(found.windows, default=-1)),
        "longest_cycle": described(
            "steps in the longest that was to be sought", found.longest_cycle
        ),
    }
    if found.tuned:
        seen["cut_short"] = described("whether tuning spent its budget", found.is_cut_short)
    return seen


def evidence(found: Rate) -> dict[str, xr.Variable]:
    parts = found.parts
    return {
        name: described(description, parts[name], dims)
        for name, (description, dims) in EVIDENCE.items()
        if name in parts
    }


def tuned_values(result: xr.Dataset) -> dict[str, float]:
    names = (str(name) for name in result.data_vars if str(name).startswith(TUNED))
    return {name.removeprefix(TUNED): float(result[name]) for name in names}


def rechecked(result: xr.Dataset, graph: Trace) -> Rate:
    options = json.loads(result.attrs["options"])
    losses = LossClass.of(options["mu"], options["L"], options.get("p"))
    parts = {name: result[name].values for name in (*EVIDENCE, "rate") if name in result}
    parts |= {end: result[f"quadratic_{end}"].values for end in ("low", "high")}
    tuned = {name: exact(value) for name, value in tuned_values(result).items()}
    return recheck_rate(graph, losses, parts, tuned, int(result["dimension"]))
