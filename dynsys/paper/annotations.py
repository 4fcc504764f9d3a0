"""The paper's quantities, set beside generic results when the system is the paper's own."""

import json
import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.analyses.certificate import certificate
from dynsys.analyses.datasets import described, number, plural, texts
from dynsys.analyses.passages import passages
from dynsys.catalog import DEFINITIONS
from dynsys.engine.arithmetic.wide_arrays import LOG10_BLOCK, Wide
from dynsys.engine.runs.follow import follow
from dynsys.engine.runs.modes import mode_states
from dynsys.engine.tracing.linearity import quadratic_part
from dynsys.model.analysis import Finding, observed
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.paper.formulas import Adam


def attach() -> None:
    certificate.extend(_add_psi)
    certificate.summary(_psi_summary)
    passages.extend(_add_bounds)
    passages.summary(_bounds_summary)


def as_adam(system: System) -> Adam | None:
    """The paper's parameters, if this is the catalogue's Adam or RMSprop on x²/2."""
    if system.definition not in (DEFINITIONS["adam"], DEFINITIONS["rmsprop"]) or isinstance(
        system.loss, Network
    ):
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


def _add_psi(system: System, result: xr.Dataset) -> None:
    adam = as_adam(system)
    if adam is None or not adam.beta1:
        return
    w = np.where(result["w"] < 2, result["w"], np.nan)
    z, blocks = mode_states(
        follow(system, len(w) - 1, None, json.loads(result.attrs["options"]).get("digits"))
    )
    with np.errstate(all="ignore"):
        psi = adam.psi(z[:, 0], z[:, 1], w)
        result["log10_paper_lyapunov"] = described(
            "log10 Ψ", np.log10(psi) + 2 * LOG10_BLOCK * blocks.astype(float), "t"
        )
    result["paper_lyapunov"] = described(
        "the paper's Ψ = x² + β₁θ(w)h²", Wide(psi, 2 * blocks).floats(), "t"
    )
    result["paper_cutoff"] = described(
        "the paper's cutoff W̄; NaN unless β₂ > β₁² and w_max > 2", adam.cutoff()
    )


def _psi_summary(result: xr.Dataset) -> Iterator[str]:
    if "paper_cutoff" in result and np.isfinite(result["paper_cutoff"]):
        yield f"The paper's function Ψ has the cutoff W̄ = {number(result['paper_cutoff'], 9)}."
    elif "paper_cutoff" in result:
        yield "The paper's function Ψ has no cutoff here: it needs β₂ > β₁² and w_max > 2."


def _add_bounds(system: System, result: xr.Dataset) -> None:
    adam = as_adam(system)
    if adam is None:
        return
    level, margin = float(result["level"]), float(result["margin"])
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


def _bound(adam: Adam, state: dict, level: float, margin: float) -> tuple[str, float, float]:
    x, m, v = state["x"], state.get("m", 0.0), state["v"]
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
