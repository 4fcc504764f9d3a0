"""The claims of a search as a result's variables, and back."""

from collections.abc import Collection

import numpy as np
import xarray as xr

from dynsys.toolkit import Claim, Formula, Formulas, FrozenMap, Setting, described, texts

TOPICS = {
    "threshold": "the threshold",
    "lyapunov": "the Lyapunov function",
    "cone": "the cone",
    "two_cycle": "the symmetric two-cycle",
}


def variables_of(
    found: Formulas, frozen: FrozenMap, setting: Setting, parameters: Collection[str]
) -> dict[str, xr.Variable]:
    rows = [
        (quantity, claim, Formula(text))
        for claim in found.claims.values()
        for quantity, text in claim.formulas.items()
    ]
    values = {name: float(value) for name, value in setting.values.items()}
    as_given = [name for name in parameters if name not in values and not name.startswith("loss.")]
    buffers = found.claims["lyapunov"].buffers if "lyapunov" in found.claims else ()

    def value(formula: Formula) -> float:
        return float(formula.at(values)) if set(formula.symbols) <= set(values) else np.nan

    def column(description: str, entries: list[str]) -> xr.Variable:
        return texts(description, entries, "quantity")

    return {
        "quantity": column("what a formula gives", [quantity for quantity, _, _ in rows]),
        "expression": column("the formula, as text that SymPy reads", [f.text for *_, f in rows]),
        "latex": column("the same as LaTeX", [formula.latex for *_, formula in rows]),
        "conditions": column(
            "the whole region on which it holds, as text that SymPy reads",
            [claim.conditions for _, claim, _ in rows],
        ),
        "proved": described(
            "whether it was checked all over that region, in exact arithmetic",
            np.full(len(rows), found.is_proved),
            "quantity",
        ),
        "value": described(
            "at the given parameters; NaN for a function of the state, of w or of S",
            np.array([value(formula) for *_, formula in rows], float),
            "quantity",
        ),
        "topic": column("the claim that it is part of", [claim.topic for _, claim, _ in rows]),
        "missing": texts("a topic that has no formula", list(found.reasons), "missing"),
        "reason": texts("why it has none", list(found.reasons.values()), "missing"),
        "threshold": described("S* at the given parameters", frozen.threshold),
        "crossing": described(
            "how stability ends: flip, fold, complex, touch, or none", frozen.crossing
        ),
        "scope": described("where the frozen map is the rule's", frozen.scope),
        "curvature": described(
            "of the quadratic that the other formulas are about", float(setting.curvature)
        ),
        "w_name": described("what the formulas call w = 2S/S*", setting.w),
        "sharpness_name": described("what they call the sharpness S", setting.sharpness),
        "nonnegative": described(
            "the buffers that the Lyapunov function takes to be at least 0", ", ".join(buffers)
        ),
        "as_given": described(
            "the switches, counts and arrays, which keep their given values", ", ".join(as_given)
        ),
    }


def claims_in(result: xr.Dataset) -> dict[str, Claim]:
    buffers = tuple(filter(None, result["nonnegative"].item().split(", ")))
    crossing = result["crossing"].item()
    columns = (
        result[name].values.tolist() for name in ("topic", "quantity", "expression", "conditions")
    )
    claims: dict[str, Claim] = {}
    for topic, quantity, expression, conditions in zip(*columns):
        claim = claims.get(topic, Claim(topic, {}, conditions, crossing, buffers))
        claims[topic] = claim._replace(formulas={**claim.formulas, quantity: expression})
    return claims
