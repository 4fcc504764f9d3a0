"""The paper's four figures, redrawn from the analyses."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from dynsys.analyses.cones import cones
from dynsys.analyses.continuation import continuation
from dynsys.analyses.orbits import orbits
from dynsys.analyses.trajectory import trajectory
from dynsys.model.system import system
from dynsys.output import style
from dynsys.output.pictures import new_figure, set_heading
from dynsys.output.style import finish, line
from dynsys.output.theme import BLUE, GREEN, GREY, INK, ORANGE, SKY, themed
from dynsys.paper.claims import FIGURE_1, FIGURE_1_START, FIGURE_3, FIGURE_4, FIGURE_4_START, bound
from dynsys.toolkit.draw import w_panel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def edge_of_stability() -> "Figure":
    figure = new_figure(8.5, 6)
    top, bottom = figure.subplots(2)
    network = trajectory(system("torch-adam", loss="mlp", eta=0.01), steps=20_000, every=40)
    line(
        top,
        network["t"],
        network["sharpness"],
        joined=True,
        label="49-parameter tanh network, η = 0.01",
    )
    style.level(top, 38 / 0.01, "S* = 38/η")
    finish(top, "step t", "preconditioned sharpness S")
    w_panel(trajectory(bound(FIGURE_1), steps=10_000, init=FIGURE_1_START), bottom)
    set_heading(
        figure, "Figure 1. Adam settles at its threshold: on a network, and on x²/2 with w_max = 10"
    )
    return figure


def parameter_plane() -> "Figure":
    figure = new_figure(7, 6.2)
    ax = figure.subplots()
    beta1 = np.linspace(0, 1, 400)
    ax.fill_between(
        beta1,
        beta1**2,
        1,
        color=themed(SKY),
        alpha=0.5,
        linewidth=0,
        label="Ψ falls below W̄: β₂ > β₁²",
    )
    ax.fill_between(
        beta1,
        0,
        beta1**2,
        where=beta1 >= math.sqrt(2) - 1,
        color=themed(ORANGE),
        alpha=0.5,
        linewidth=0,
        label="subcritical four-cycles: region (9)",
    )
    ax.plot(beta1, beta1**4, "--", color=themed(BLUE), label="a certificate exists above β₂ = β₁⁴")
    folds = continuation(
        bound(FIGURE_3),
        parameter="beta2",
        span=(0, 0.99),
        period=4,
        guess=FIGURE_3.four_cycle(),
        second="beta1",
        second_span=(0.02, 0.98),
    )
    on_fold = folds["curve_kind"].values[folds["curve_number"].values] == "fold"
    ax.plot(
        folds["curve_second"][on_fold],
        folds["curve_parameter"][on_fold],
        color=themed(GREEN),
        label="symmetric four-cycles end in a fold",
    )
    ax.plot(0.9, 0.999, "o", color=themed(INK), clip_on=False, label="the defaults")
    ax.plot(0.5, 0.2, "s", color=themed(INK), label="Figure 3")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    finish(ax, "β₁", "β₂", columns=2)
    set_heading(figure, "Figure 2. The parameter plane at ε = 0")
    return figure


def four_cycle() -> "Figure":
    figure = new_figure(8.5, 3.6)
    left, right = figure.subplots(1, 2)
    cycle = orbits(bound(FIGURE_3), period=4, guess=FIGURE_3.four_cycle()).isel(orbit=0)
    x = cycle["x"].values
    around = np.linspace(-0.6, 0.6, 200)
    left.plot(around, around**2 / 2, color=GREY)
    left.plot(x, x**2 / 2, "o", color=themed(BLUE))
    for here, there in zip(x, np.roll(x, -1)):
        left.annotate(
            "",
            (there, there**2 / 2),
            (here, here**2 / 2),
            arrowprops={"arrowstyle": "-|>", "color": themed(BLUE), "shrinkA": 5, "shrinkB": 5},
        )
    finish(left, "x", "x²/2")
    line(right, np.arange(12), np.resize(cycle["w"].values, 12), marker="o")
    style.edge(right)
    right.set_ylim(0, 2.3)
    finish(right, "step t", "w")
    set_heading(figure, "Figure 3. The four-cycle at betas (1/2, 1/5) and ε = 0")
    return figure


def persistent_misalignment() -> "Figure":
    figure = new_figure(8.5, 3.6)
    left, right = figure.subplots(1, 2)
    run = cones(system("adam", **FIGURE_4), shoot=True, steps=38, init=FIGURE_4_START)
    line(left, run["t"], run["log10_abs_x"], label="the orbit")
    line(
        left,
        run["t"],
        math.log10(0.04) - run["t"] * math.log10(1.5),
        color=ORANGE,
        marker="",
        label="envelope |x₀|/(w₀ − 1)ᵗ",
    )
    finish(left, "step t", "log₁₀ |x|")
    style.level(right, 4, "w_max", color=GREY)
    w_panel(run, right)
    set_heading(figure, "Figure 4. An orbit that converges while supercritical")
    return figure


FIGURES: dict[str, Callable[[], "Figure"]] = {
    "figure1": edge_of_stability,
    "figure2": parameter_plane,
    "figure3": four_cycle,
    "figure4": persistent_misalignment,
}
