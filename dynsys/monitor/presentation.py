"""What is said of a training run's readings, in a practitioner's words."""

import json
from collections import Counter
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.engine.frozen.preconditioner import GIVEN
from dynsys.engine.frozen.regimes import ON_EDGE, SUBCRITICAL
from dynsys.model.findings import Finding, observed
from dynsys.model.presentation import Presentation, Table
from dynsys.model.wording import number, plural
from dynsys.monitor import picture
from dynsys.monitor.readings import FAILED, OK, UNCONVERGED
from dynsys.toolkit import EDGE

NEAR = 0.1  # w within this share of 2 is on the edge; a real run never sits on it exactly
TOO_FAST = 0.5  # a reading at which p moved by this share gets no regime
SPIKE = 1.5  # a factor by which the loss rises
SPIKE_READINGS = 10  # within so many readings
COARSE = 1e-4  # products with a greater relative error are mentioned
RARE_ROWS = (
    "That is an embedding, where a rare token's row has a small p and is seldom stepped, so this w "
    "may overstate the risk, unless every step trains on these batches."
)
ONLY_DECAY = (
    "Most of that curvature is weight decay's, so it may belong to weights that the loss hardly "
    "uses, and that oscillate around 0 without harm."
)

WATCH = Presentation(name="watch")
WATCH.panels(picture.panels)


def _series(result: xr.Dataset) -> xr.Dataset:
    """A single reading as a series of one."""
    return result if "t" in result.dims else result.expand_dims("t")


def _three(value: xr.DataArray | float) -> str:
    return number(float(value), 3)


def _whereabouts(readings: xr.Dataset) -> str:
    """Where the top eigenvector lies, on average over these readings."""
    shares = readings["share"].mean("t") if "t" in readings.dims else readings["share"]
    largest = shares.isel(parameter=int(np.argmax(shares.values)))
    return f"{float(largest):.0%} of the top eigenvector in {largest['parameter'].item()}"


@WATCH.overview
def _overview(result: xr.Dataset) -> Iterator[Finding | str]:
    series = _series(result)
    yield from _latest(series)
    yield from _spike(series)
    yield from _failures(series)


@WATCH.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    series = _series(result)
    yield from _latest(series)
    yield from _course(series)
    yield from _spike(series)
    yield from _without_w(series)
    yield from _failures(series)
    yield from _notes(series)


def _latest(series: xr.Dataset) -> Iterator[Finding | str]:
    measured = series.isel(t=np.flatnonzero(series["status"].values == OK))
    if not series.sizes["t"]:
        yield "There is no reading yet."
    if not measured.sizes["t"]:
        return
    last = measured.isel(t=-1)
    when = f"At step {int(last['t']):,}" if last["t"] else "At these weights"
    plain = f"the Hessian's top eigenvalue is {_three(last['hessian_sharpness'])}"
    regime = last["regime"].item()
    if np.isnan(last["w"]):
        yield observed(f"{when} {plain}, with {_whereabouts(last)}.{_overshoot(last)}")
    elif not regime:
        yield observed(
            f"{when} w is {_three(last['w'])}, but p moves by {float(last['p_change']):.0%} in "
            "a step where the top eigenvector lies, so that is no verdict."
        )
    else:
        side = {SUBCRITICAL: "below", ON_EDGE: "on"}.get(regime, "above")
        factor = float(last["lr_factor"])
        remedy = ""
        if regime != SUBCRITICAL and _in_embeddings(last) > 0.5:
            remedy = f" {RARE_ROWS}"
        elif regime != SUBCRITICAL and last["decay_share"] > 0.5:
            remedy = f" {ONLY_DECAY}"
        elif regime != ON_EDGE and np.isfinite(factor):
            remedy = f" At this sharpness the edge is at {_three(factor)} times the learning rate."
        yield observed(
            f"{when} the run is {side} the edge of stability: w is {_three(last['w'])}, with "
            f"{_whereabouts(last)}.{remedy}"
        )


def _in_embeddings(reading: xr.Dataset) -> float:
    is_table = reading["parameter"].isin(json.loads(reading.attrs["embeddings"]))
    return float(reading["share"].where(is_table, 0).sum())


def _overshoot(reading: xr.Dataset) -> str:
    ratio = float(reading["step_ratio"])
    if np.isnan(ratio):
        return ""
    verdict = "which is above 2" if ratio > EDGE else "which is not above 2"
    return f" The step's ratio dᵀHd/(−gᵀd) is {_three(ratio)}, {verdict}."


def _course(series: xr.Dataset) -> Iterator[Finding]:
    judged = series.isel(t=np.flatnonzero(series["regime"].values != ""))
    count = judged.sizes["t"]
    if count < 2:
        return
    w = judged["w"].values
    t = judged["t"].values
    if not (w > EDGE).any():
        yield observed(
            f"w is below 2 at all {count:,} readings with a verdict. Its greatest is "
            f"{number(w.max(), 4)}, at step {t[w.argmax()]:,}."
        )
    else:
        first = int(np.argmax(w > EDGE))
        yield observed(
            f"w is first read above 2 at step {t[first]:,}, with "
            f"{_whereabouts(judged.isel(t=first))}. It is above 2 at {(w > EDGE).sum():,} of "
            f"{count:,} readings, and its greatest is {_three(w.max())}."
        )
    late = judged.isel(t=slice(count // 2, None))
    if late.sizes["t"] > 2:
        low, median, high = np.quantile(late["w"], [0.25, 0.5, 0.75])
        is_settled = low >= EDGE * (1 - 2 * NEAR) and high <= EDGE * (1 + 2 * NEAR)
        verb = "hovers at the edge, with" if is_settled else "has"
        yield observed(
            f"From step {int(late['t'][0]):,} on, w {verb}"
            f" a median of {_three(median)}, and half the readings "
            f"between {_three(low)} and {_three(high)}. On average they have {_whereabouts(late)}."
        )


def _spike(series: xr.Dataset) -> Iterator[Finding]:
    """The greatest rise of the loss, and what w was before it."""
    loss = series["loss"].values
    rises = {}
    for peak in range(1, len(loss)):
        first = max(peak - SPIKE_READINGS, 0)
        if np.all(loss[first:peak] > 0) and np.isfinite(loss[peak]):
            trough = first + int(np.argmin(loss[first:peak]))
            rises[trough, peak] = loss[peak] / loss[trough]
    if not rises or max(rises.values()) < SPIKE:
        return
    trough, peak = max(rises, key=rises.__getitem__)
    t = series["t"].values
    text = (
        f"The loss rises {_three(rises[trough, peak])}-fold from step {t[trough]:,} to step "
        f"{t[peak]:,}."
    )
    is_judged = series["regime"].values != ""
    is_above = is_judged & (series["w"].values > EDGE)
    if is_above[trough:peak].any():
        since = trough + int(np.argmax(is_above[trough:peak]))
        while since and is_above[since - 1]:
            since -= 1
        text += f" w had passed 2 by step {t[since]:,}, with {_whereabouts(series.isel(t=since))}."
    elif is_judged[trough:peak].all():
        text += " The readings before that peak show no w above 2, though one between them might."
    yield observed(text)


def _without_w(series: xr.Dataset) -> Iterator[Finding | str]:
    lacking = (series["status"].values != FAILED) & (series["reason"].values != "")
    if not lacking.any():
        return
    reason = series["reason"].values[lacking][-1]
    if lacking.all():
        yield f"There is no w for {series.attrs['map']}: {reason}."
    else:
        yield f"There is no w at {plural(lacking.sum(), 'reading')}. At the last of them, {reason}."
    ratios = series["step_ratio"].dropna("t").values
    if len(ratios) > 1:
        yield observed(
            f"The step's ratio is above 2 at {(ratios > EDGE).sum():,} of {len(ratios):,} "
            f"readings, with a median of {_three(np.median(ratios))}."
        )
    if len(ratios):
        yield (
            "A step that sets out downhill overshoots if its ratio is above 2: to second order, "
            "it ends at a higher loss."
        )


def _failures(series: xr.Dataset) -> Iterator[str]:
    status = series["status"].values
    total = plural(len(status), "reading")
    for reason, count in Counter(series["reason"].values[status == FAILED]).most_common(3):
        yield f"{count:,} of {total} failed: {reason}."
    if count := (status == UNCONVERGED).sum():
        yield f"{count:,} of {total} did not converge, and what they lack is NaN."


def _notes(series: xr.Dataset) -> Iterator[Finding | str]:
    attributes = series.attrs
    batches = json.loads(attributes["options"])["batches"]
    by_batch = series["batch_sharpness"].dropna("t")
    if batches > 1 and by_batch.size:
        yield observed(f"The last batch sharpness is {_three(by_batch[-1])}.")
    if series["w"].notnull().any():
        measured = f"the mean of {batches:,} batches" if batches > 1 else "the one batch"
        held = (
            f", with p = {attributes['preconditioner']} held fixed"
            if attributes["preconditioner"]
            else ""
        )
        yield (
            f"w is that of an unclipped step on {measured}{held}. "
            "Training on other batches is noisy, and can be unstable at a lower w."
        )
    if attributes["has_given_threshold"]:
        yield GIVEN
    if attributes["rounding"] > COARSE:
        yield (
            f"The model rounds its products with the Hessian by {attributes['rounding']:.1g}, so "
            "the eigenvalues are no more exact than that."
        )


@WATCH.key_values
def _key_values(result: xr.Dataset) -> dict[str, object]:
    series = _series(result)
    names = ("w", "sharpness", "hessian_sharpness", "lr_factor") if series.sizes["t"] else ()
    return {name: series[name].values[-1].item() for name in names}


@WATCH.table
def _tables(result: xr.Dataset) -> list[Table]:
    series = _series(result)
    shares = series["share"].dropna("t", how="all")
    if not shares.sizes["t"]:
        return []
    mean = shares.mean("t").values
    rows = [
        (shares["parameter"].values[k], mean[k], shares.values[-1, k])
        for k in np.argsort(-mean)[:20]
    ]
    tables = [Table("Shares of the top eigenvector", ("parameter", "mean", "last"), rows)]
    if "label" in result.dims:
        stays = zip(*(result[name].values for name in ("label", "occupancy", "visits")))
        tables.append(Table("Regimes", ("regime", "readings", "visits"), list(stays)))
    return tables
