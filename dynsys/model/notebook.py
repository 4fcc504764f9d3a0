"""How a notebook shows a system."""

import html
from typing import TYPE_CHECKING

import numpy as np

from dynsys.model.values import typed

if TYPE_CHECKING:
    from dynsys.model.system import System

MOST_SHOWN = 8  # entries of an array


def as_html(system: "System", title: str) -> str:
    """The parameters, the start, and the source of the rule and the loss."""
    start = {f"{name} at the start": values for name, values in system.start.items()}
    rows = "".join(
        f"<tr><th>{html.escape(name)}</th><td>{html.escape(_brief(value))}</td></tr>"
        for name, value in {**system.parameters, **start}.items()
    )
    sources = "".join(
        f"<pre>{html.escape(part.source)}</pre>"
        for part in (system.definition, system.loss)
        if part is not None and part.source
    )
    return f"<p><b>{html.escape(title)}</b></p><table>{rows}</table>{sources}"


def _brief(value: object) -> str:
    if not isinstance(value, np.ndarray):
        return typed(value)
    shown = ", ".join(typed(entry) for entry in value.flat[:MOST_SHOWN])
    return shown if value.size <= MOST_SHOWN else f"{shown}, … ({value.size:,} entries)"
