"""What a result is about, in one line."""

import json
import re
from collections.abc import Callable

import xarray as xr

GREEK = {
    "alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "eps": "ε", "epsilon": "ε", "zeta": "ζ",
    "eta": "η", "theta": "θ", "iota": "ι", "kappa": "κ", "lambda": "λ", "mu": "μ", "nu": "ν",
    "xi": "ξ", "pi": "π", "rho": "ρ", "sigma": "σ", "tau": "τ", "upsilon": "υ", "phi": "φ",
    "chi": "χ", "psi": "ψ", "omega": "ω",
}  # fmt: skip
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def symbol(name: str) -> str:
    """How a picture shows a name: as a Greek letter with its digits below, if it spells one.

    Args:
        name: That of a parameter. Any other text is returned as it is.

    Examples:
        >>> from dynsys.toolkit import draw
        >>> [draw.symbol(name) for name in ("eta", "beta1", "eps", "weight_decay")]
        ['η', 'β₁', 'ε', 'weight_decay']
    """
    parts = re.fullmatch(r"([a-z]+)_?([0-9]*)", str(name))  # Python makes lambda `lambda_`
    if parts is None or parts[1] not in GREEK:
        return name
    return GREEK[parts[1]] + parts[2].translate(SUBSCRIPTS)


def title(result: xr.Dataset) -> str:
    """The title of a result's picture."""
    name = str(result.attrs.get("analysis", ""))
    if "places" in result.attrs:  # a grid of another analysis's results
        name += f" of {json.loads(result.attrs['options'])['analysis']}"
    parts = [name, describe_system(result, symbol)]
    return ": ".join(filter(None, parts))


def describe_system(result: xr.Dataset, shown: Callable[[str], str] = str) -> str:
    """The map, its loss and its parameters, in one line. Names stay as typed, unless `shown`."""
    attributes = result.attrs
    swept = json.loads(attributes.get("options", "{}")).get("over") or {}
    parameters = {
        k.removeprefix("loss."): v
        for k, v in json.loads(attributes.get("parameters", "{}")).items()
        if not (k.startswith("loss.") and "losses" in attributes)
    }
    varied = (
        {*swept, attributes.get("parameter"), attributes.get("second")}
        if isinstance(swept, dict)
        else set()
    )
    for key, entry, _ in filter(None, json.loads(attributes.get("places", "{}")).values()):
        if entry is None:  # an axis may spell its parameter otherwise
            varied.add(key.removeprefix("loss."))
    values = ", ".join(
        f"{shown(name)}={_brief(value)}" for name, value in parameters.items() if name not in varied
    )
    losses = attributes.get("losses", attributes.get("loss"))  # a result may be about a class
    loss = f" on {losses}" if losses else ""
    return f"{attributes.get('map', '')}{loss}" + (f" ({values})" if values else "")


def _brief(value: object) -> str:
    text = str(value).replace("'", "")
    return text if len(text) <= 40 else f"{text[:36]}…"
