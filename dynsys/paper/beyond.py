"""Results past the paper, as claims like its own."""

from dataclasses import replace
from fractions import Fraction

import xarray as xr

from dynsys.analyses.chaos import chaos
from dynsys.analyses.orbits import orbits
from dynsys.analyses.rate import counterexample, rate
from dynsys.analyses.trajectory import trajectory
from dynsys.analyses.trap import trap
from dynsys.model.system import system
from dynsys.paper import for_all
from dynsys.paper.annotated import certificate
from dynsys.paper.claims import FIGURE_3, Cases, Random, bound, claim, has_proved_cycle
from dynsys.paper.formulas import Adam
from dynsys.toolkit import frozen_map
from dynsys.verification import verify

WIDE = {"x": (-2, 2), "m": (-2, 2), "v": (0, 4)}


@claim("Beyond: the cutoff W₂", proves=True, is_for_all=True)
def _second_cutoff(random: Random) -> Cases:
    """For β₂ > β₁⁴ and w_max > 2, x² + θ(w)h² falls up to W₂, which is W̄ with β₁² for β₁, and is
    higher.
    """
    yield for_all.energy_falls_up_to_the_second_cutoff() and for_all.second_cutoff_is_higher()


@claim("Beyond: searched cutoffs", proves=True)
def _searched_cutoffs(random: Random) -> Cases:
    """Cutoffs of 1.9999, 1.58 and 1.825 hold at betas (0.9, 0.999), (0.9, 0.9) and (0.9, 0.95),
    where W̄ is 1.991, 1.026 and 1.532.
    """
    for beta2, goal in ((0.999, 1.9999), (0.9, 1.58), (0.95, 1.825)):
        found = certificate(bound(Adam(1, 0.9, beta2, 0)), steps=10, search=True, target=goal)
        yield found["verdict"] == "proved" and all(check.holds for check in verify(found))


@claim("Beyond: four-cycles at ε > 0", proves=True)
def _positive_eps(random: Random) -> Cases:
    """The four-cycle of Figure 3 attracts, and still does at ε = 1e-8, 1e-3 and 0.046."""
    for eps in (0, 1e-8, 1e-3, 0.046):
        yield has_proved_cycle(replace(FIGURE_3, eps=eps), 4, stable=True)


@claim("Beyond: outside region (9)", proves=True)
def _outside(random: Random) -> Cases:
    """Subcritical four-cycles exist at betas (0.3, 0.05), (0.5, 0.255) and (0.9, 0.8101)."""
    for betas in ((0.3, 0.05), (0.5, 0.255), (0.9, 0.8101)):
        yield has_proved_cycle(Adam(1, *betas, 0), 4)


@claim("Beyond: period 3", proves=True)
def _three_cycles(random: Random) -> Cases:
    """Subcritical three-cycles attract at betas (0.6, 0.324), and at (0.8, 0.6432), where β₂ >
    β₁².
    """
    for betas in ((0.6, 0.324), (0.8, 0.6432)):
        yield has_proved_cycle(Adam(1, *betas, 0), 3, stable=True)


@claim("Beyond: w < 2 is not enough", proves=True)
def _seven_cycle(random: Random) -> Cases:
    """On a 100-smooth, 1-strongly convex loss, Adam with η = 0.1, betas (0.9, 0.999) and ε = 1 has
    an attracting seven-cycle, though w < 0.53 at every state.
    """
    settings = {"eta": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1}
    scale = Fraction(1, 10_000)
    adam = system("adam", **settings)
    example = counterexample(rate(adam, mu=1, L=100, p=1))
    cycling = system("adam", loss=example.loss, scale=scale, **settings)
    run = trajectory(cycling, steps=2000, init={"m": scale * example.start["m"]})
    cycle = orbits(cycling, period=7, guess={name: run[name][-1].values for name in cycling.start})
    is_attracting = (cycle["proved"] & cycle["stable"] & (cycle["period"] == 7)).any()
    yield is_attracting and 2 * 100 / frozen_map(adam).threshold < 0.53


def _trapped(beta1: float, beta2: float, eps: str, budget: float) -> xr.Dataset:
    adam = system("adam", eta=1, beta1=beta1, beta2=beta2, eps=eps)
    return trap(adam, box=WIDE, budget=budget)


@claim("Beyond: the edge from every start", proves=True)
def _mean_on_the_edge(random: Random) -> Cases:
    """At η = 1, betas (0.5, 0.9) and w_max = 3, every orbit from |x|, |m|, √v ≤ 2 keeps |x| < 11,
    ends with w > 1.55, and has a long-run mean of w of at least 1.981.
    """
    found = _trapped(0.5, 0.9, "1/9", 1.5e8)
    is_bounded = max(-found["state_low"][0], found["state_high"][0]) < 11
    yield is_bounded and found["low"].min() > 1.55 and found["mean_low"].min() >= 1.981


@claim("Beyond: on the edge or at the origin", proves=True)
def _two_ends(random: Random) -> Cases:
    """At η = 1, betas (0.2, 0.5) and w_max = 10, every orbit from that box ends with w within 0.001
    of 2, or with w > 9.9.
    """
    found = _trapped(0.2, 0.5, "1/15", 6e7)
    yield (((found["low"] > 1.999) & (found["high"] < 2.001)) | (found["low"] > 9.9)).all()


@claim("Beyond: bounded at (0.9, 0.99)", proves=True)
def _bounded(random: Random) -> Cases:
    """At η = 1, betas (0.9, 0.99) and w_max = 3, every orbit from that box keeps |x| < 130."""
    found = _trapped(0.9, 0.99, "1/57", 1e8)
    yield max(-found["state_low"][0], found["state_high"][0]) < 130


@claim("Beyond: chaos", proves=True)
def _chaos(random: Random) -> Cases:
    """At η = 1 and ε = 0, Adam has a topological entropy of at least 0.24 at betas (0.5, 0.01), and
    of at least 0.003 at (0.5, 0.9).
    """
    yield chaos(bound(Adam(1, 0.5, 0.01, 0)))["entropy"] >= 0.24
    yield chaos(bound(Adam(1, 0.5, 0.9, 0)), boxes=0)["entropy"] >= 0.003
