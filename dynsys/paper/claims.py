"""Each claim as a function that checks it through the analyses and yields a verdict per case."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import xarray as xr
from flint import arb
from numpy.typing import ArrayLike

from dynsys.analyses.cones import cones
from dynsys.analyses.orbits import orbits
from dynsys.analyses.stability import stability
from dynsys.analyses.trajectory import trajectory
from dynsys.engine.arithmetic.balls import ball, balls, precision
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System, system
from dynsys.paper import for_all
from dynsys.paper.annotated import certificate, passages
from dynsys.paper.formulas import Adam
from dynsys.verification import verify

Cases = Iterator[Any]
Random = np.random.Generator
RANDOM_CASES = 20
FIGURE_1 = Adam(1, 0.9, 0.999, 1 / 190)
FIGURE_1_START = {"x": 0.1, "v": 0.01}
FIGURE_3 = Adam(1, 0.5, 0.2, 0)
FIGURE_4 = {"eta": 1, "beta1": 0.5, "beta2": 0.9, "eps": "1/12"}
FIGURE_4_START = {"x": 0.04, "v": 0.0025}


@dataclass(frozen=True)
class Claim:
    name: str
    statement: str
    proves: bool
    is_for_all: bool  # whether its one case is all the parameters that it is stated for
    expected: str
    check: Callable[[Random], Cases]


CLAIMS: list[Claim] = []


def claim(
    name: str, *, proves: bool = False, is_for_all: bool = False, expected: str = "holds"
) -> Callable[[Any], Any]:
    """The function's docstring is the statement."""
    return lambda check: CLAIMS.append(
        Claim(name, " ".join(check.__doc__.split()), proves, is_for_all, expected, check)
    )


def bound(adam: Adam, **others: Any) -> System:
    return system("adam", **asdict(adam), **others)


def drawn(
    random: Random, w_max: tuple[float, float] = (5, 1000), beta1: tuple[float, float] = (0.1, 0.95)
) -> Iterator[Adam]:
    """Random parameters with β₂ > β₁²."""
    for _ in range(RANDOM_CASES):
        b1 = round(random.uniform(*beta1), 3)
        adam = Adam(
            float(f"{10 ** random.uniform(-3, 0):.3g}"),
            b1,
            round(1 - (1 - b1**2) * 10 ** random.uniform(-1.5, -0.2), 4),
            0,
        )
        yield replace(
            adam, eps=float(f"{adam.c * adam.eta / np.exp(random.uniform(*np.log(w_max))):.4g}")
        )


def runs(random: Random, **ranges: Any) -> Iterator[tuple[Adam, dict[str, float]]]:
    """The run of Figure 1, and random ones that start below the edge."""
    if not ranges:
        yield FIGURE_1, FIGURE_1_START
    for adam in drawn(random, **ranges):
        size = adam.c * adam.eta
        yield (
            adam,
            {
                "x": size * random.normal(),
                "m": size * adam.c * random.normal(),
                "v": (size * random.uniform(2, 5)) ** 2,
            },
        )


def _all(values: ArrayLike) -> bool:
    """True only if there is something to test."""
    return bool(np.size(values) and np.all(values))


def _path(adam: Adam, init: dict[str, float]) -> tuple[np.ndarray, ...]:
    run = trajectory(bound(adam), steps=4000, init=init)
    return tuple(run[name].values for name in ("x", "m", "v", "w"))


@claim("Lemma 2.1", proves=True, is_for_all=True)
def _threshold(random: Random) -> Cases:
    """The frozen map is stable exactly for 0 < w < 2, where w = cη/(√v + ε)."""
    yield for_all.is_stable_exactly_below_the_edge()


@claim("Lemma B.2")
def _threshold_in_many_dimensions(random: Random) -> Cases:
    """In d dimensions the frozen map is stable exactly when the preconditioned sharpness is
    below S*.
    """
    for adam in drawn(random):
        factor = random.normal(size=(3, 3))
        hessian = (factor @ factor.T + np.eye(3)).round(3)
        unit = np.eye(3)
        model = bound(adam, curvature=hessian).starting_at({"x": adam.eta * random.normal(size=3)})
        found = stability(model, steps=300)
        v = trajectory(model, steps=300)["v"].values
        steps = adam.eta / (np.sqrt(v[1:, :, None]) + adam.eps)
        matrices = [
            np.block(
                [
                    [unit - (1 - adam.beta1) * d * hessian, -adam.beta1 * d * unit],
                    [(1 - adam.beta1) * hessian, adam.beta1 * unit],
                ]
            )
            for d in steps
        ]
        radius = abs(np.linalg.eigvals(matrices)).max(axis=1)
        ratio = found["sharpness"].values[1:] * adam.c * adam.eta / 2
        yield _all(((radius < 1) == (ratio < 1))[abs(ratio - 1) > 1e-6])


@claim("Equations 6 and 39")
def _normal_form(random: Random) -> Cases:
    """A step multiplies (x, h) by A(w′), and v obeys the recursion that limits how fast w rises."""
    for adam, init in runs(random):
        x, m, _, w = _path(adam, init)
        h = adam.h(x, m)
        u = w[1:]
        b = adam.beta1
        errors = abs(x[1:] - (1 - u) * x[:-1] + b * u * h[:-1])
        errors += abs(h[1:] - (2 - u) * x[:-1] - b * (1 - u) * h[:-1])
        slack = (1 / w - 1 / adam.w_max) ** 2
        pushed = adam.beta2 * slack[1:-1] + (1 - adam.beta2) * (x[1:-1] / (adam.c * adam.eta)) ** 2
        yield (
            _all(errors <= 1e-9 * (abs(x) + abs(h))[:-1] * (1 + u) + 1e-300)
            and np.allclose(slack[2:], pushed, rtol=1e-7, atol=1e-14)
            and _all(w[2:] <= adam.fastest_rise(w[1:-1]) * (1 + 1e-12))
        )


@claim("Proposition 3.1")
def _psi_falls(random: Random) -> Cases:
    """While w stays below W̄, Ψ falls by at least the factor 1 − δ on each step."""
    for adam, init in runs(random):
        found = certificate(bound(adam), steps=4000, init=init)
        w = found["w"].values
        fall = np.diff(found["log10_paper_lyapunov"].values)
        low = np.minimum(w[:-1], w[1:])
        high = np.maximum(w[:-1], w[1:])
        below = high < adam.cutoff()
        yield _all(fall[below] <= np.log10(1 - adam.rate(low[below], high[below])) + 1e-12)


@claim("Remark E.1")
def _expansion(random: Random) -> Cases:
    """As β₂ → 1, W̄ = 2 − β₁(1 − 2/w_max)(1−β₂)/(1−β₁) + O((1−β₂)²)."""
    for adam in drawn(random):
        near = replace(adam, beta2=0.99999)
        expansion = 2 - near.beta1 * (1 - 2 / near.w_max) * 1e-5 / (1 - near.beta1)
        cutoff = certificate(bound(near), steps=10)["paper_cutoff"]
        yield abs(cutoff - expansion) < 3e-10 / (1 - near.beta1)


def _within(found: xr.Dataset, theorem: str) -> bool:
    chosen = found.isel(passage=((found["theorem"] == theorem) & found["wait"].notnull()).values)
    return _all(chosen["wait"] <= np.fmin(chosen["implicit_bound"], chosen["bound"]))


@claim("Corollary 3.2")
def _every_level_is_passed(random: Random) -> Cases:
    """w passes every level below W̄ in finite time."""
    for adam, init in runs(random):
        yield np.isfinite(
            passages(bound(adam), steps=6000, init=init, level=0.999 * adam.cutoff())["wait"][0]
        )


@claim("Corollary E.2")
def _climbs(random: Random) -> Cases:
    """For w_max > 4, the wait for such a level is at most the bound (62)."""
    for adam, init in runs(random):
        yield _within(
            passages(bound(adam), steps=6000, init=init, level=0.95 * adam.cutoff()),
            "Corollary E.2",
        )


def has_proved_cycle(
    adam: Adam, period: int, guess: dict[str, float] | None = None, stable: bool | None = None
) -> bool:
    """Whether a subcritical cycle of this prime period is proved, and the stored proof rechecks."""
    found = orbits(bound(adam), period=period, guess=guess)
    good = found["proved"] & found["subcritical_proved"] & (found["period"] == period)
    good &= True if stable is None else found["stability_proved"] & (found["stable"] == stable)
    good &= True if guess is None else abs(found["x"] / guess["x"] - 1).min("step") < 1e-9
    return bool(good.any()) and all(check.holds for check in verify(found))


@claim("Proposition 3.3", proves=True)
def _four_cycles(random: Random) -> Cases:
    """At ε = 0, for √2 − 1 ≤ β₁ < 1 and β₂ ≤ β₁², there is a four-cycle with every w below 2."""
    pairs = [
        (b1, round(b1**2 * random.uniform(0, 0.99), 4))
        for b1 in random.uniform(0.42, 0.95, RANDOM_CASES).round(3)
    ]
    for adam in [FIGURE_3, *(Adam(1, *pair, 0) for pair in pairs)]:
        yield has_proved_cycle(adam, 4, adam.four_cycle())


def _supercritical_steps(random: Random) -> Iterator[tuple[Adam, xr.Dataset, xr.Dataset]]:
    """Runs that begin misaligned and above the edge: the states before such steps, and after."""
    for adam in drawn(random):
        v = adam.v(4)
        slope = np.mean(adam.survival(4.0))
        x = 1e-3 * math.sqrt(v)
        found = cones(
            bound(replace(adam, beta2=max(adam.beta2, 0.9))),
            steps=3000,
            init={"x": x, "m": -adam.c * (1 + slope) * x, "v": v},
        )
        before = np.flatnonzero(found["w"].values[1:] > 2 + 1e-9)
        yield adam, found.isel(t=before).drop_vars("t"), found.isel(t=before + 1).drop_vars("t")


@claim("Lemma 3.4 (i)", proves=True, is_for_all=True)
def _cone_is_invariant(random: Random) -> Cases:
    """Above the edge, the cone xh > 0 is invariant, with h = x + m/c."""
    yield for_all.cone_is_invariant()


@claim("Lemma 3.4 (i, ii)")
def _rates(random: Random) -> Cases:
    """There, an aligned step expands |x| by more than w′ − 1, and one that stays misaligned
    shrinks it by more.
    """
    for adam, before, after in _supercritical_steps(random):
        low, high = adam.survival(after["w"])
        stays = before["misaligned"] & after["misaligned"]
        yield (
            _all((after["expansion"] > after["w"] - 1)[before["aligned"]])
            and _all((after["expansion"] < 1 / (after["w"] - 1))[stays])
            and _all(
                (stays == ((low < before["slope"]) & (before["slope"] < high)))[
                    before["misaligned"]
                ]
            )
        )


@claim("Corollary 3.5, as printed", proves=True, expected="refuted")
def _printed_bound(random: Random) -> Cases:
    """An aligned run leaves w ≥ 2 + δ within the bound (13). At β₁ = β₂ = 0.01, w_max = 3, x₀ =
    0.15 and δ = 1e-40, that is 44 steps, and it takes 67.
    """
    c = Fraction(99, 101)
    x = Fraction(15, 100)
    margin = Fraction(1, 10**40)
    traced = trace(system("adam", eta=1, beta1=0.01, beta2=0.01, eps=c / 3))
    with precision(150):
        step = traced.program.at(balls, traced.values)
        state = [ball(x), arb(0), ball(x * x)]
        p = ball(x + c / 3)
        limit = 1 + ball(margin * c * c / (Fraction(99, 100) * x * x)).log1p() / ball(margin)
        inside = 0  # states, from the start, that are proved to be in the band
        while ball(c) / p > ball(2 + margin) and inside < 100:
            *state, p = step(Layout.join(state, arb(0)))
            inside += 1
        yield not (inside == 67 and ball(c) / p < ball(2 + margin) and inside > limit)


def _exits(random: Random, theorem: str, beta1: tuple[float, float]) -> Cases:
    for adam in drawn(random, beta1=beta1):
        v = adam.v(random.uniform(3, 4.5))
        init = {"x": math.sqrt(v) * 10 ** random.uniform(-8, -1), "v": v}
        yield _within(
            passages(
                bound(replace(adam, beta2=max(adam.beta2, 0.9))),
                steps=3000,
                init=init,
                margin=round(random.uniform(0.01, 0.9), 3),
            ),
            theorem,
        )


@claim("Corollary 3.5, repaired")
def _repaired_bound(random: Random) -> Cases:
    """An aligned run leaves w ≥ 2 + δ within Theorem D.2's bound, with cη in place of η."""
    return _exits(random, "Corollary 3.5, repaired", (0.1, 0.95))


def _persists(adam: Adam, found: xr.Dataset, init: dict[str, float]) -> bool:
    first = adam.w(init["v"])
    size = found["log10_abs_x"]
    envelope = math.log10(abs(init["x"])) - found["t"] * math.log10(first - 1)
    return (
        _all(found["misaligned"])
        and _all(found["w"][1:] >= first)
        and _all(size <= envelope + 1e-12)
    )


@claim("Proposition 3.6")
def _persistent_misalignment(random: Random) -> Cases:
    """From w₀ > 2 and |x₀| ≤ √v₀, some momentum stays misaligned, with w ≥ w₀ and |x| ≤
    |x₀|/(w₀ − 1)ᵗ.
    """
    for adam in drawn(random):
        v = adam.v(random.uniform(2.2, 4.5))
        init = {"x": math.sqrt(v) * random.uniform(-1, 1), "v": v}
        yield _persists(adam, cones(bound(adam), shoot=True, steps=60, init=init), init)


@claim("Example F.4")
def _example(random: Random) -> Cases:
    """For the run of Figure 4, w rises at every step toward 4, and |x₁₂| < 1e-9."""
    found = cones(system("adam", **FIGURE_4), shoot=True, init=FIGURE_4_START)
    yield (
        _persists(Adam(1, 0.5, 0.9, 1 / 12), found, FIGURE_4_START)
        and _all(np.diff(found["w"][1:]) > 0)
        and abs(found["x"][12]) < 1e-9
    )


@claim("Theorem D.1")
def _plain_climbs(random: Random) -> Cases:
    """For β₁ = 0, w reaches any level below 2 within the bounds (28) and (29)."""
    for adam, init in [(Adam(1, 0, 0.99, 0.01), {"x": 1.0, "v": 4.0}), *runs(random, beta1=(0, 0))]:
        yield _within(
            passages(bound(adam), steps=3000, init=init, level=round(random.uniform(1, 1.99), 3)),
            "Theorem D.1",
        )


@claim("Theorem D.2")
def _plain_exits(random: Random) -> Cases:
    """For β₁ = 0, w leaves any band above 2 within the bounds (31) and (33)."""
    return _exits(random, "Theorem D.2", (0, 0))


def _converges(random: Random, beta1: tuple[float, float]) -> Cases:
    for adam in drawn(random, w_max=(0.3, 1.95), beta1=beta1):
        found = certificate(bound(adam), steps=10)
        yield (
            found["converges_globally"]
            and math.isclose(found["w_max"], adam.w_max)
            and all(check.holds for check in verify(found))
        )


@claim("Theorem G.1", proves=True)
def _plain_convergence(random: Random) -> Cases:
    """For β₁ = 0 and w_max < 2, every run converges."""
    return _converges(random, (0, 0))


@claim("Theorem G.3", proves=True)
def _convergence(random: Random) -> Cases:
    """For β₂ > β₁² and w_max < 2, every run converges."""
    return _converges(random, (0.1, 0.95))


@claim("Remark G.2", proves=True)
def _cycle_below_the_edge(random: Random) -> Cases:
    """With momentum, w_max < 2 alone is not enough: at (0.9, 0.5) and w_max = 1.504 a
    four-cycle attracts.
    """
    yield has_proved_cycle(Adam(1, 0.9, 0.5, 0.035), 4, stable=True)
