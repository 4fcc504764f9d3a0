"""What a reader must know before trusting the rest of a result."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.engine.frozen.core import core
from dynsys.engine.frozen.step_maps import changes_with_t
from dynsys.engine.runs.run import STATUS, Run
from dynsys.engine.tracing.tracer import trace, traced_rule
from dynsys.model.findings import Finding, observed
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.wording import plural


def limit_note(period: int, subject: str = "this") -> str:
    if period == 1:
        return f"The rule depends on t; {subject} is about its limit for large t."
    return (
        f"For large t the rule repeats every {period:,} steps; {subject} is about the map of one "
        f"whole period, from a multiple of {period:,} to the next."
    )


def caveats(result: xr.Dataset) -> Iterator[Finding | str]:
    """What a reader must know before trusting the rest."""
    if "limit" in result.attrs:
        yield result.attrs["limit"]
    if "status" not in result:
        return
    status, step = result["status"].item(), int(result["last_step"])
    remedy = " More `digits` would take it further." if result.get("chaotic") else ""
    if status == "sensitive":
        yield observed(f"The run is sensitive to rounding: {STATUS[status]}.{remedy}")
    elif status != "ok":
        yield observed(f"The run is {status} after step {step}: {STATUS[status]}.{remedy}")
    if result.get("chaotic") and status != "stalled":
        yield observed(
            f"After step {int(result['trusted_step'])} a run with other rounding parts from this "
            "one, so the later steps are only a sample."
        )


def note_limit(
    result: xr.Dataset,
    system: System,
    period: int | None = None,
    *,
    subject: str = "this",
    attribute: str = "limit",
) -> xr.Dataset:
    """Record that a rule which depends on t was analysed in its limit, of the frozen map's
    `period` or else of the whole map's.
    """
    is_network = isinstance(system.loss, Network)
    if (traced_rule(system) if is_network else trace(system)).program.timed:
        result.attrs[attribute] = limit_note(period or trace(system).autonomous.period, subject)
    return result


def note_missing_w(result: xr.Dataset, run: Run) -> xr.Dataset:
    """Record why some steps at which S was measured have no w."""
    found, system = run.sharpness, run.system
    missing = int((np.isnan(found.w) & ~np.isnan(found.top)).sum())
    if reason := run.why_no_w:
        result.attrs["missing_w"] = f"There is no w: {reason}."
    elif missing:
        causes = []
        if core(system).guard is not None:
            causes.append("a clip or a switch acts")
        if changes_with_t(system):
            causes.append("the step's own frozen map has no threshold")
        result.attrs["missing_w"] = (
            f"At {plural(missing, 'step')} there is no w, since {' or '.join(causes)} there."
        )
    return result


def conditions_of(result: xr.Dataset) -> str:
    """A clause for a sentence of an overview, which is read without the caveats around it."""
    has_scope = "scope" in result and result["scope"].item()
    if "limit" in result.attrs or has_scope:
        return f", under the conditions stated for {result.attrs['analysis']}"
    return ""
