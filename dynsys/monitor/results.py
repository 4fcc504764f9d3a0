"""Readings as a Dataset."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from dynsys.analyses.regimes.statistics import labelled
from dynsys.engine.frozen.regimes import ON_EDGE, SUBCRITICAL, SUPERCRITICAL
from dynsys.model.provenance import as_json
from dynsys.monitor.presentation import NEAR, TOO_FAST, WATCH
from dynsys.monitor.readings import MEANINGS, SPECTRA, Reading
from dynsys.toolkit import EDGE, described, texts
from dynsys.version import FORMAT_VERSION, VERSION

REGIMES = (SUBCRITICAL, ON_EDGE, SUPERCRITICAL)


class Subject(NamedTuple):
    """What was watched."""

    optimizer: str
    model: str
    model_source: str
    preconditioner: str
    has_given_threshold: bool
    rounding: float  # of a product with the Hessian
    arithmetic: str
    names: tuple[str, ...]  # of the weights
    embeddings: list[str]  # those among them that are looked up by row
    options: dict[str, int]


def result_of(
    subject: Subject, by_step: Mapping[int, Reading], is_single: bool = False
) -> xr.Dataset:
    readings = list(by_step.values())
    times = np.array(list(by_step), int)
    result = xr.Dataset(
        {
            name: described(meaning, np.array([r.values[name] for r in readings], float), "t")
            for name, meaning in MEANINGS.items()
        },
        {"t": times},
    )
    result.update(_shares(subject, readings))
    top = subject.options["top"]
    for name in SPECTRA if top > 1 else ():
        rows = np.reshape([reading.spectrum(name, top) for reading in readings], (-1, top))
        result[f"top_{name}"] = described(
            f"{name}, and the eigenvalues after it", rows, ("t", "rank")
        )
        result.coords["rank"] = np.arange(1, top + 1)
    codes = _regimes(result)
    result["regime"] = texts(
        f"the side of the edge, which is w within {NEAR:.0%} of 2; empty where there is no verdict",
        np.array([*REGIMES, ""], object)[codes],
        "t",
    )
    result["status"] = texts("ok, failed or unconverged", [r.status for r in readings], "t")
    result["reason"] = texts("why it failed, or has no w", [r.reason for r in readings], "t")
    products = np.array([reading.products for reading in readings], int)
    result["products"] = described("with the Hessian, for the eigenvalues", products, "t")
    if is_single:
        result = result.isel(t=0)
    else:
        result.update(labelled(REGIMES, codes[codes >= 0], times[codes >= 0]))
    return WATCH.summarised(result.assign_attrs(_provenance(subject)))


def _shares(subject: Subject, readings: list[Reading]) -> xr.Dataset:
    """A weight that was not trained at some reading has no share in it."""
    lists = dict.fromkeys([*(reading.names for reading in readings), subject.names])
    columns = {name: k for k, name in enumerate(dict.fromkeys(n for each in lists for n in each))}
    shares = np.zeros((len(readings), len(columns)))
    for row, reading in zip(shares, readings):
        if np.isnan(reading.shares).all():
            row[:] = np.nan
        row[[columns[name] for name in reading.names]] = reading.shares
    meaning = "of the squared top eigenvector: the preconditioned one, or without a w the plain one"
    return xr.Dataset(
        {"share": described(meaning, shares, ("t", "parameter"))}, {"parameter": list(columns)}
    )


def _regimes(result: xr.Dataset) -> np.ndarray:
    w = result["w"].values
    codes = (w >= EDGE * (1 - NEAR)).astype(int) + (w > EDGE * (1 + NEAR))
    return np.where(np.isnan(w) | (result["p_change"].values >= TOO_FAST), -1, codes)


def _provenance(subject: Subject) -> dict[str, object]:
    return {
        "analysis": WATCH.name,
        "map": subject.optimizer,
        "loss": subject.model,
        "loss_source": subject.model_source,
        "parameters": "{}",
        "start": "{}",
        "options": as_json(subject.options),
        "preconditioner": subject.preconditioner,
        "has_given_threshold": int(subject.has_given_threshold),
        "embeddings": as_json(subject.embeddings),
        "arithmetic": subject.arithmetic,
        "rounding": subject.rounding,
        "dynsys_version": VERSION,
        "format_version": FORMAT_VERSION,
    }
