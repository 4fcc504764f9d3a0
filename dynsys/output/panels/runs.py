"""Panels for results along one run."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import bound, has_w, state_names
from dynsys.output import style
from dynsys.output.style import (
    GREEN,
    GREY,
    INK,
    ORANGE,
    SKY,
    Panel,
    colour,
    dots,
    edge,
    finish,
    level,
    line,
    plain,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STEP = "step t"


def _trust(result: xr.Dataset, ax: "Axes") -> None:
    if result.get("chaotic"):
        level(
            ax, int(result["trusted_step"]), "other rounding parts here", vertical=True, color=GREY
        )


def w_panel(result: xr.Dataset, ax: "Axes") -> None:
    line(ax, result["t"], result["w"], joined=True)
    edge(ax)
    for name, label, shade in (
        ("cutoff", "proved cutoff", GREEN),
        ("paper_cutoff", "the paper's cutoff", ORANGE),
    ):
        if name in result and result[name] < 2:
            level(
                ax,
                float(result[name]),
                f"{label}, {bound(result[name], 9, upward=False)}",
                color=shade,
                linestyle=":",
            )
    _trust(result, ax)
    style.log_if_wide(ax, result["w"])
    finish(ax, STEP, "w")


def _sizes(result: xr.Dataset, ax: "Axes") -> None:
    names = [
        str(name)
        for name in result.data_vars
        if str(name).startswith("log10_abs_") and name != "log10_abs_loss"
    ]
    for index, name in enumerate(names):
        values = result[name].values
        largest = values.max(axis=1) if values.ndim > 1 else values
        line(
            ax,
            result["t"],
            largest,
            color=colour(index),
            zorder=3 - index / 100,
            label=plain(name.removeprefix("log10_abs_")),
        )
    if ax.dataLim.y0 < -308:
        level(ax, -308, "float64 ends here", color=GREY)
    _trust(result, ax)
    finish(ax, STEP, "log₁₀ of the size", columns=6)


def _loss(result: xr.Dataset, ax: "Axes") -> None:
    is_positive = not (result["loss"] < 0).any()
    line(ax, result["t"], result["log10_abs_loss" if is_positive else "loss"])
    finish(ax, STEP, "log₁₀ loss" if is_positive else "loss")


def _sharpness(result: xr.Dataset, ax: "Axes") -> None:
    line(ax, result["t"], result["sharpness"], joined=True)
    finish(ax, STEP, "sharpness S")


def _portrait(result: xr.Dataset, ax: "Axes") -> None:
    names = state_names(result)
    x = result[names[0]].values
    if len(names) > 1:
        dots(ax, x, result[names[1]])
    else:
        dots(ax, x[:-1], x[1:])
    finish(ax, names[0], names[1] if len(names) > 1 else f"the next {names[0]}")


def _opening(result: xr.Dataset, ax: "Axes") -> None:
    for index, name in enumerate(state_names(result)[:6]):
        line(ax, result["t"][:120], result[name][:120], color=colour(index), label=plain(name))
    finish(ax, f"{STEP}, at the start of the run", "state")


def trajectory(result: xr.Dataset) -> list[Panel]:
    if "sharpness" not in result:
        return [_portrait, _opening, _sizes]
    return [w_panel if has_w(result) else _sharpness, *[_sizes] * bool(state_names(result)), _loss]


def _radius(result: xr.Dataset, ax: "Axes") -> None:
    line(ax, result["t"], result["spectral_radius"], joined=True)
    level(ax, 1, "unstable above 1")
    style.log_if_wide(ax, result["spectral_radius"])
    finish(
        ax, STEP, f"spectral radius of the {'frozen map' if 'sharpness' in result else 'Jacobian'}"
    )


def _radius_by_w(result: xr.Dataset, ax: "Axes") -> None:
    dots(ax, result["w"], result["spectral_radius"])
    edge(ax, vertical=True)
    level(ax, 1, color=GREY)
    style.log_if_wide(ax, result["w"], "x")
    style.log_if_wide(ax, result["spectral_radius"])
    finish(ax, "w", "spectral radius")


def stability(result: xr.Dataset) -> list[Panel]:
    if "sharpness" not in result:
        return [_radius]
    return [_radius, _radius_by_w] if has_w(result) else [_sharpness]


def _lyapunov(result: xr.Dataset, ax: "Axes") -> None:
    line(
        ax,
        result["t"],
        result["log10_lyapunov"],
        joined="limit" in result.attrs,
        label="Lyapunov function",
        linewidth=2,
    )
    if "log10_paper_lyapunov" in result:
        line(
            ax,
            result["t"],
            result["log10_paper_lyapunov"],
            color=ORANGE,
            label="the paper's Ψ",
            linewidth=0.8,
        )
    finish(ax, STEP, "log₁₀ of its value")


def _contraction(result: xr.Dataset, ax: "Axes") -> None:
    covered = (
        np.maximum(result["w"], result["w"].shift(t=1)) < result["cutoff"]
        if "w_max" in result
        else True
    )
    line(
        ax,
        result["t"],
        result["contraction"].where(covered),
        joined="limit" in result.attrs,
        linewidth=0.5,
        color=SKY,
    )
    level(
        ax,
        1,
        "no rise in the limit, as proved" if "limit" in result.attrs else "no rise, as proved",
    )
    finish(ax, STEP, "factor on certified steps")


def certificate(result: xr.Dataset) -> list[Panel]:
    def reason(result: xr.Dataset, ax: "Axes") -> None:
        style.message(ax, f"No certificate: {result['reason'].item()}.")

    panels: list[Panel] = [_lyapunov, _contraction] if "lyapunov" in result else [reason]
    return panels + [w_panel] * has_w(result)


def _near_first_crossing(result: xr.Dataset) -> xr.Dataset:
    above = np.flatnonzero(result["w"].values > 2)
    centre = above[0] if len(above) and "persistent_slope" not in result else 0
    spacing = max(1, int(np.diff(np.flatnonzero(np.isfinite(result["w"].values))[:2]).sum()))
    return result.isel(t=slice(max(centre - 40 * spacing, 0), centre + 80 * spacing))


def _slope(result: xr.Dataset, ax: "Axes") -> None:
    near = _near_first_crossing(result)
    ax.fill_between(
        near["t"],
        near["survival_low"],
        near["survival_high"],
        color=ORANGE,
        alpha=0.25,
        linewidth=0,
        label="slopes that stay misaligned",
    )
    for name, shade in (("aligned", style.BLUE), ("misaligned", style.RED)):
        ax.plot(
            near["t"],
            style.drawable(near["slope"].where(near[name])),
            "o" if name == "aligned" else "s",
            markersize=3,
            color=shade,
            label=name,
        )
    level(ax, 0, color=GREY)
    reach = 1.5 * np.nanmax([1, *style.drawable(near["survival_high"])])
    ax.set_ylim(-reach, reach)
    finish(ax, f"{STEP}, around the first step above the edge", "slope −h/x")


def _expansion(result: xr.Dataset, ax: "Axes") -> None:
    above = result["w"].values > 2
    for name, shade in (("aligned", style.BLUE), ("misaligned", style.RED)):
        chosen = above & np.roll(result[name].values, 1)
        dots(
            ax,
            result["w"][chosen],
            result["expansion"][chosen],
            color=shade,
            label=f"from {name}",
            markersize=4,
        )
    edge(ax, vertical=True)
    level(ax, 1, color=GREY)
    finish(ax, "w", "factor on |x| in one step")


def cones(result: xr.Dataset) -> list[Panel]:
    if "persistent_slope" in result:
        return [_sizes, w_panel, _slope]
    return [_slope, *[_expansion] * bool((result["w"] > 2).any()), w_panel]


def _running(result: xr.Dataset, ax: "Axes") -> None:
    for mode in range(min(result.sizes["mode"], 7)):
        line(
            ax,
            result["t"],
            result["running_exponent"][:, mode],
            color=colour(mode),
            label=f"{float(result['exponent'][mode]):.5g}",
        )
    level(ax, 0, color=GREY)
    finish(ax, STEP, "exponent so far", columns=7)


def exponents(result: xr.Dataset) -> list[Panel]:
    return [_running]


def _waits(result: xr.Dataset, ax: "Axes") -> None:
    for index, kind in enumerate(("climb", "exit")):
        chosen = result.isel(passage=(result["kind"] == kind).values)
        ax.plot(chosen["begin"], chosen["wait"], "o", color=colour(index), markersize=4, label=kind)
        if "bound" in result:
            ax.plot(
                chosen["begin"],
                style.drawable(chosen["bound"]),
                "_",
                color=colour(index),
                markersize=9,
                label=f"its bound ({kind})",
            )
    if np.isfinite(result["wait"]).any():
        ax.set_yscale("log")
    finish(ax, "step at which the passage begins", "steps that it takes")


def passages(result: xr.Dataset) -> list[Panel]:
    return [_waits, w_panel]


def _any_variable(name: str) -> Panel:
    def panel(result: xr.Dataset, ax: "Axes") -> None:
        variable = result[name]
        along = variable[variable.dims[0]]
        x = along if along.dtype.kind in "iuf" else np.arange(len(along))
        for index, values in enumerate(variable.values.reshape(len(along), -1).T[:7]):
            line(ax, x, values, color=colour(index) if variable.ndim > 1 else INK)
        finish(ax, str(along.name), name)

    return panel


def anything(result: xr.Dataset) -> list[Panel]:
    """For an analysis that brought no picture of its own."""
    names = [
        str(name)
        for name, v in result.data_vars.items()
        if v.ndim and v.size and v.dtype.kind in "biuf"
    ]
    scalars = "; ".join(
        f"{name} = {v.item()}" for name, v in result.data_vars.items() if not v.ndim
    )
    if not names:
        return [lambda _, ax: style.message(ax, scalars[:600] or "Nothing to draw.")]
    return [_any_variable(name) for name in names[:4]]
