"""What a reader must know before trusting the rest of a result."""

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.engine.frozen.core import core
from dynsys.engine.frozen.preconditioner import GIVEN, preconditioner
from dynsys.engine.frozen.step_maps import changes_with_t
from dynsys.engine.runs.run import STATUS, Run
from dynsys.engine.tracing.noisiness import with_mean_draws
from dynsys.engine.tracing.tracer import trace, traced_rule
from dynsys.model.errors import NotApplicable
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
    """The sentences that a reader must know before trusting the rest of a summary.

    They say if its run is noisy, if the result is about a limit in t, what p is if that was found,
    and if its run was lost or depends on rounding.

    Args:
        result: A Dataset, usually one that `from_run` made.

    Examples:
        >>> from dynsys.toolkit import caveats
        >>> lost = dynsys.trajectory(dynsys.system("henon"), steps=100, init={"x": 10})
        >>> print(next(caveats(lost)).text)
        The run is diverged after step ...: the state outgrew float64.
    """
    if "noise" in result.attrs:
        yield f"The run has {result.attrs['noise']}; another seed gives another run."
    if "limit" in result.attrs:
        yield result.attrs["limit"]
    if "preconditioner_note" in result.attrs:
        yield result.attrs["preconditioner_note"]
    if "status" not in result:
        return
    status = result["status"].item()
    step = int(result["last_step"])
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
    """Record that a rule which depends on t was analysed in its limit; do nothing for any other.

    Args:
        result: The Dataset, which is changed in place and returned.
        system: The system that was analysed.
        period: The period in t of what was analysed, such as the frozen map's. By default it is
            that of the whole map.
        subject: What the sentence calls the result.
        attribute: Where the sentence is stored. `caveats` reads `limit`.

    Examples:
        >>> from dynsys.toolkit import note_limit
        >>> note_limit(xr.Dataset(), dynsys.system("torch-adam")).limit
        'The rule depends on t; this is about its limit for large t.'
    """
    system = with_mean_draws(system)
    is_rule_alone = isinstance(system.loss, Network) or system.noise.is_on
    if (traced_rule(system) if is_rule_alone else trace(system)).program.timed:
        period = period or trace(system).autonomous.period
        result.attrs[attribute] = limit_note(period, subject)
        result.attrs[f"{attribute}_period"] = period
    return result


def note_preconditioner(result: xr.Dataset, system: System) -> xr.Dataset:
    """Record what a reader of S or w must know of p; do nothing if there is nothing to say.

    `caveats` then says what p is, if it was found, and warns if it can change wholly in a step or
    if S* was given by hand. `with_warning` adds that warning to a sentence of an overview.

    Args:
        result: The Dataset, which is changed in place and returned.
        system: The system that was analysed.

    Examples:
        >>> from dynsys.toolkit import note_preconditioner
        >>> note_preconditioner(xr.Dataset(), dynsys.system("lion")).preconditioner
        'abs(beta1*m + (1 - beta1)*grad(x))'
    """
    try:
        found = preconditioner(system)
    except NotApplicable:
        return result
    if note := " ".join(found.sentences):
        result.attrs |= {"preconditioner": found.expression, "preconditioner_note": note}
    warnings = []
    if found.is_abrupt:
        warnings.append(
            "This rule's preconditioner can change wholly in one step, so the edge of stability "
            "does not say whether its runs are stable."
        )
    if found.has_given_threshold:
        warnings.append(GIVEN)
    if warnings:
        result.attrs["preconditioner_warning"] = " ".join(warnings)
    return result


def with_warning(result: xr.Dataset, sentence: str) -> str:
    """A sentence about the edge of stability, followed by any warning of `note_preconditioner`.

    Args:
        result: What an analysis returned.
        sentence: One for an overview, which is read without the caveats around it.

    Examples:
        >>> from dynsys.toolkit import with_warning
        >>> run = dynsys.trajectory(dynsys.system("lion"), steps=5)
        >>> print(with_warning(run, "w stays below 2."))
        w stays below 2. This rule's preconditioner can change wholly in one step, ...
    """
    return f"{sentence} {result.attrs.get('preconditioner_warning', '')}".rstrip()


def note_missing_w(result: xr.Dataset, run: Run) -> xr.Dataset:
    """Record, in the attribute `missing_w`, why some steps at which S was measured have no w.

    Args:
        result: The Dataset, which is changed in place and returned.
        run: A run of an optimizer.

    Examples:
        >>> from dynsys.toolkit import follow, note_missing_w
        >>> note_missing_w(xr.Dataset(), follow(dynsys.system("sam"), 5)).missing_w
        'There is no w: ...'
    """
    found = run.sharpness
    system = run.system
    missing = int((np.isnan(found.w) & ~np.isnan(found.top)).sum())
    if reason := run.why_no_w:
        result.attrs["missing_w"] = f"There is no w: {reason}."
        return result
    if core(system).needs_positive_p:  # where p is 0, S has no value either
        missing = max(missing, math.ceil(run.last / found.every) - int((~np.isnan(found.w)).sum()))
    if missing:
        causes = []
        if core(system).has_clips:
            causes.append("a clip or a switch acts")
        if core(system).needs_positive_p:
            causes.append("p is not positive")
        if clocks := core(system).clocks:
            causes.append(f"what only keeps time ({', '.join(clocks)}) has not settled")
        if changes_with_t(system) and (traced_rule(system).program.timed or not causes):
            causes.append("the step's own frozen map has no threshold")
        cause = " or ".join(causes) or "p has no value"
        result.attrs["missing_w"] = (
            f"At {plural(missing, 'step')} there is no w, since {cause} there."
        )
    return result


def conditions_of(result: xr.Dataset) -> str:
    """The end of a sentence of an overview, which is read without the caveats around it.

    Args:
        result: What an analysis returned.

    Returns:
        The result's limit in t and its `scope`, without a last full stop; "" if it has neither.

    Examples:
        >>> from dynsys.toolkit import conditions_of, note_limit
        >>> conditions_of(note_limit(xr.Dataset(), dynsys.system("torch-adam")))
        ", in the rule's limit for large t"
    """
    clause = ""
    if "limit" in result.attrs:
        clause = ", in the rule's limit for large t"
        if (period := result.attrs.get("limit_period", 1)) > 1:
            clause = f", for large t and with each {period:,} steps of the schedule counted as one"
    if "scope" in result and (scope := result["scope"].item()):
        clause += f" ({scope[0].lower()}{scope[1:].removesuffix('.')})"
    return clause
