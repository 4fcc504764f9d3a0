"""The sentences of a result, and what each rests on."""

import html
import json
from typing import TYPE_CHECKING, NamedTuple

from dynsys.model.errors import InputError

if TYPE_CHECKING:
    from xarray import Dataset

OPENING = 3  # sentences that a summary begins with
_SHADES = {"proved": "background:#0072b2;color:#fff", "observed": "background:#fbe9c0;color:#222"}


class Finding(NamedTuple):
    """One sentence of a summary.

    Attributes:
        basis: What it rests on: "proved", "observed" or "note".
        text: The sentence.
    """

    basis: str
    text: str

    def _repr_html_(self) -> str:
        shade = _SHADES.get(self.basis, "background:#eee;color:#222")
        label = f"{shade};border-radius:.3em;padding:.1em .5em;margin-right:.6em;font-size:85%"
        basis = html.escape(self.basis)
        text = html.escape(self.text)
        return f'<p><span style="{label}">{basis}</span>{text}</p>'


class Findings(list[Finding]):
    """A list of findings, which a notebook shows as sentences."""

    def _repr_html_(self) -> str:
        return "".join(finding._repr_html_() for finding in self) or "<p>No findings.</p>"


def proved(text: str) -> Finding:
    """A statement that exact or ball arithmetic verified.

    Args:
        text: The sentence.

    Examples:
        >>> dynsys.proved("The map has a 2-cycle.").basis
        'proved'
    """
    return Finding("proved", text)


def observed(text: str) -> Finding:
    """A statement that rests on floating point or on samples.

    Args:
        text: The sentence.

    Examples:
        >>> dynsys.observed("The loss falls.").basis
        'observed'
    """
    return Finding("observed", text)


def findings(result: "Dataset") -> Findings:
    """A result's summary, sentence by sentence. A notebook shows them formatted.

    Args:
        result: What an analysis returned, fresh or loaded.

    Examples:
        >>> result = dynsys.stability(dynsys.system("gd", eta=0.1), steps=10)
        >>> basis, text = dynsys.findings(result)[0]
        >>> print(basis, text)
        proved The frozen map is Schur stable for 0 < S < S* = 20, where a multiplier passes −1 ...
    """
    return Findings(
        Finding(*sentence) for sentence in json.loads(result.attrs.get("summary", "[]"))
    )


def overview(*results: "Dataset") -> Findings:
    """What happens, in two or three plain sentences: the most telling that these results have.

    Args:
        *results: Results about one system.

    Examples:
        >>> run = dynsys.trajectory(dynsys.system("gd", eta=0.1), steps=100)
        >>> print(dynsys.overview(run)[0].text)
        In 100 steps the loss goes from 0.5 to 3.53e-10.
    """
    for result in results:
        if not hasattr(result, "attrs"):
            raise InputError(
                f"overview takes each result as an argument, and not a {type(result).__name__}"
            )
    offered = [sentence for result in results for sentence in _ranked(result)]
    chosen = sorted(offered, key=lambda sentence: -sentence[0])[:OPENING]
    opening = [finding for _, finding in chosen]
    for warning in {result.attrs.get("preconditioner_warning", "") for result in results} - {""}:
        for k in [k for k, each in enumerate(opening) if each.text.endswith(warning)][:-1]:
            opening[k] = opening[k]._replace(text=opening[k].text.removesuffix(warning).rstrip())
    return Findings(opening)


def stored_overview(result: "Dataset") -> list[Finding]:
    """Every sentence that a result offers to an overview."""
    return [finding for _, finding in _ranked(result)]


def _ranked(result: "Dataset") -> list[tuple[int, Finding]]:
    stored = json.loads(result.attrs.get("overview", "[]"))
    return [(priority, Finding(basis, text)) for priority, basis, text in stored]
