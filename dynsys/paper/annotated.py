"""The paper's quantities, set beside generic results when the system is the paper's own."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.runs.follow import follow_states
from dynsys.engine.runs.modes import mode_states
from dynsys.engine.tracing.linearity import quadratic_part
from dynsys.model.findings import Finding, observed
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.wording import bound, number, plural
from dynsys.paper.formulas import Adam
from dynsys.toolkit.datasets import described, texts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.analyses import certificate as generic_certificate
from dynsys.analyses import passages as generic_passages
from dynsys.catalog import DEFINITIONS
from dynsys.toolkit import draw


def as_adam(system: System) -> Adam | None:
    """The paper's parameters, if this is the catalogue's Adam or RMSprop on x²/2, with no noise."""
    rule = system.definition
    is_papers = rule.function in (DEFINITIONS["adam"].function, DEFINITIONS["rmsprop"].function)
    if not is_papers or rule.threshold or system.noise.is_on or isinstance(system.loss, Network):
        return None
    quadratic = quadratic_part(system) if system.dimension == 1 else None
    if quadratic is None or quadratic[0].item() != 1 or quadratic[1].item():
        return None
    values = [system.parameters.get(name, 0) for name in ("eta", "beta1", "beta2", "eps")]
    return (
        Adam(*map(float, values))
        if all(1e-100 < value < 1e100 or not value for value in values)
        else None
    )


@generic_certificate.certificate.extended
def certificate(result: xr.Dataset, system: System, options: Mapping[str, Any]) -> xr.Dataset:
    adam = as_adam(system)
    if adam is None or not adam.beta1:
        return result
    w = np.where(result["w"] < 2, result["w"], np.nan)
    z, blocks = mode_states(follow_states(system, options["steps"], digits=options["digits"]))
    with np.errstate(all="ignore"):
        psi = Wide(adam.psi(z[:, 0], z[:, 1], w), 2 * blocks)
    result["log10_paper_lyapunov"] = described("log10 Ψ", psi.log10(), "t")
    result["paper_lyapunov"] = described("the paper's Ψ = x² + β₁θ(w)h²", psi.floats(), "t")
    result["paper_cutoff"] = described(
        "the paper's cutoff W̄; NaN unless β₂ > β₁² and w_max > 2", adam.cutoff()
    )
    return result


@certificate.overlay(generic_certificate.picture.function_panel)
def _psi(result: xr.Dataset, ax: "Axes") -> None:
    if "log10_paper_lyapunov" in result:
        values = result["log10_paper_lyapunov"]
        draw.line(
            ax,
            result["t"],
            values,
            color=draw.ORANGE,
            label="the paper's Ψ",
            linewidth=draw.line_width(0.55),
        )


@certificate.overlay(generic_certificate.picture.cutoff_panel)
def _cutoff(result: xr.Dataset, ax: "Axes") -> None:
    if "paper_cutoff" in result and result["paper_cutoff"] < 2:
        label = f"the paper's cutoff, {bound(result['paper_cutoff'], 9, upward=False)}"
        draw.level(ax, float(result["paper_cutoff"]), label, color=draw.ORANGE, linestyle=":")


@certificate.summary
def _psi_summary(result: xr.Dataset) -> Iterator[str]:
    if "paper_cutoff" in result and np.isfinite(result["paper_cutoff"]):
        yield f"The paper's function Ψ has the cutoff W̄ = {number(result['paper_cutoff'], 9)}."
    elif "paper_cutoff" in result:
        yield "The paper's function Ψ has no cutoff here: it needs β₂ > β₁² and w_max > 2."


@generic_passages.passages.extended
def passages(result: xr.Dataset, system: System, options: Mapping[str, Any]) -> xr.Dataset:
    adam = as_adam(system)
    if adam is None:
        return result
    level = float(result["level"])
    margin = float(result["margin"])
    columns = {
        str(name): variable.values
        for name, variable in result.data_vars.items()
        if variable.dims == ("passage",)
    }
    rows = [
        _bound(adam, {name: values[k] for name, values in columns.items()}, level, margin)
        for k in range(result.sizes["passage"])
    ]
    theorems, explicit, implicit = zip(*rows) if rows else ((), (), ())
    result["theorem"] = texts(
        "the result whose hypotheses hold where the passage begins, if any", theorems, "passage"
    )
    result["bound"] = described("its bound on the wait", np.array(explicit, float), "passage")
    result["implicit_bound"] = described(
        "its sharper, implicit bound", np.array(implicit, float), "passage"
    )
    return result


@passages.overlay(generic_passages.waits_panel)
def _bounds(result: xr.Dataset, ax: "Axes") -> None:
    if "bound" not in result:
        return
    for index, kind in enumerate(("climb", "exit")):
        chosen = result.isel(passage=(result["kind"] == kind).values)
        ax.plot(
            chosen["begin"],
            draw.drawable(chosen["bound"]),
            "_",
            color=draw.colour(index),
            markersize=draw.marker_size(1.5),
            label=f"the paper's bound ({kind})",
        )


def _bound(adam: Adam, state: dict, level: float, margin: float) -> tuple[str, float, float]:
    x = state["x"]
    m = state.get("m", 0.0)
    v = state["v"]
    try:
        if state["kind"] == "climb" and adam.w(v) < level:
            if not adam.beta1 and adam.w_max > 2:
                return "Theorem D.1", *adam.plain_climb_bounds(x, v, level)
            if adam.w_max > 4 and level < adam.cutoff():
                return "Corollary E.2", adam.climb_bound(x, m, v, level), math.nan
        if state["kind"] == "exit" and 2 + margin <= adam.w(v) and state["sign_x"]:
            ratio = (
                state["sign_x"]
                * state["sign_m"]
                * 10 ** min(state["log10_abs_m"] - state["log10_abs_x"], 300)
                if adam.beta1
                else 0
            )
            if adam.h(1, ratio) > 0:
                return (
                    "Corollary 3.5, repaired" if adam.beta1 else "Theorem D.2",
                    *adam.exit_bounds(state["log10_abs_x"] * math.log(10), v, margin),
                )
    except (ArithmeticError, ValueError):  # the bound is beyond float64
        pass
    return "", math.nan, math.nan


@passages.summary
def _bounds_summary(result: xr.Dataset) -> Iterator[Finding]:
    for theorem in np.unique(result["theorem"]) if "theorem" in result else ():
        chosen = result.isel(
            passage=((result["theorem"] == theorem) & result["wait"].notnull()).values
        )
        if theorem and chosen.sizes["passage"]:
            within = int((chosen["wait"] <= chosen["bound"]).sum())
            yield observed(
                f"{theorem} covers {plural(chosen.sizes['passage'], 'passage')}, and {within:,} "
                f"are within its bound; the first takes {int(chosen['wait'][0]):,} steps against "
                f"{float(chosen['bound'][0]):,.0f}."
            )
