"""What is said of a scan. It speaks of its cells alone, so it calls nothing proved."""

import json
import textwrap
from collections import Counter
from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.model.findings import Finding, observed
from dynsys.model.presentation import Presentation, Table
from dynsys.model.wording import number, plural
from dynsys.output.tables import MOST_ROWS, cell
from dynsys.sweeps.presentation import in_words
from dynsys.sweeps.scans import picture
from dynsys.sweeps.scans.columns import WIDEST
from dynsys.sweeps.scans.evidence import NOT_KEPT
from dynsys.sweeps.scans.records import OK, UNANSWERED
from dynsys.sweeps.scans.series import OF_THE_RUN, Series, series_of, where

MOST_WORDS = 6  # different ones that a sentence counts
MOST_SENTENCES = 20
MOST_COLUMNS = 8

SCAN = Presentation(name="scan", evidence=("evidence",))
SCAN.panels(picture.panels)
SCAN.key_values(in_words)


@SCAN.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield observed(_extent(result))
    cells = result.variables["status"].size
    answered = result.variables["answered"].values
    statuses = result.variables["status"].values
    if (statuses[answered] != OK).any():
        yield observed(f"The results' own status is {_counted(statuses[answered])}.")
    everything = [each for each in series_of(result) if each.varies or _is_brief(each)]
    telling = [each for each in everything if _is_telling(each, answered)]
    telling.sort(key=lambda each: not each.varies)
    yield from (observed(_spread(each, cells)) for each in telling[:MOST_SENTENCES])
    alike = [each for each in everything if not _is_telling(each, answered)]
    if alike := [each for each in alike if each.name not in OF_THE_RUN][:MOST_SENTENCES]:
        values = "; ".join(f"{each.label} is {_shown(each.present[0])}" for each in alike)
        yield observed(f"In every cell with a result, {values}.")
    for status, words in UNANSWERED.items():
        if len(places := np.argwhere((statuses == status) & ~answered)):
            reason = result.variables["reason"].values[tuple(places[0])].rstrip(".")
            were = "was" if len(places) == 1 else "were"
            count = plural(len(places), "cell")
            yield f"{count} {were} {words}. At {where(result, places[0])}: {reason}."
    if "evidence" in result:
        yield _of_proofs(result.variables["evidence"].values)


@SCAN.overview
def _overview(result: xr.Dataset) -> Iterator[Finding]:
    yield observed(_extent(result))
    cells = result.variables["status"].size
    everything = [each for each in series_of(result) if each.name not in OF_THE_RUN]
    for each in ([each for each in everything if each.varies] or everything)[:2]:
        yield observed(f"Its {_spread(each, cells)}")


@SCAN.table
def _tables(result: xr.Dataset) -> Iterator[Table]:
    status = result["status"]
    answered = result["answered"].values
    everything = sorted(series_of(result), key=lambda each: not each.varies)
    telling = [each for each in everything if _is_telling(each, answered)][:MOST_COLUMNS]
    rows = [
        [
            *(result[dim].values[k] for dim, k in zip(status.dims, index)),
            status.values[index],
            *(each.values[index] if each.is_present[index] else "–" for each in telling),
        ]
        for index in map(tuple, np.argwhere(np.ones(status.shape))[:MOST_ROWS])
    ]
    part = f" (the first {MOST_ROWS} of {status.size:,})" if status.size > MOST_ROWS else ""
    header = [*map(str, status.dims), "status", *(each.label for each in telling)]
    yield Table(f"Cells{part}", header, rows)

    reasons = result["reason"].values
    statuses = status.values
    alike: dict[tuple[str, str], list[np.ndarray]] = {}
    for index in np.argwhere(reasons != ""):
        alike.setdefault((statuses[tuple(index)], reasons[tuple(index)]), []).append(index)
    common = sorted(alike.items(), key=lambda pair: -len(pair[1]))[:MOST_ROWS]
    part = f" (the {MOST_ROWS} most common of {len(alike):,})" if len(alike) > MOST_ROWS else ""
    rows = [[*key, len(places), where(result, places[0])] for key, places in common]
    yield Table(f"Reasons{part}", ["status", "reason", "cells", "the first"], rows)


def _extent(result: xr.Dataset) -> str:
    status = result.variables["status"]
    name = json.loads(result.attrs["options"])["analysis"]
    answered = int(result.variables["answered"].values.sum())
    share = {status.size: "each", 0: "none"}.get(answered, f"{answered:,}")
    return (
        f"The scan of {name} over {' and '.join(map(str, status.dims))} has "
        f"{plural(status.size, 'cell')}, {share} with a result."
    )


def _is_telling(series: Series, answered: np.ndarray) -> bool:
    return series.varies or bool((series.is_present != answered).any())


def _is_brief(series: Series) -> bool:
    return series.kind != "words" or len(series.present[0]) <= WIDEST


def _spread(series: Series, cells: int) -> str:
    present = series.present
    if series.kind == "switch":
        return f"{series.label} is true in {present.sum():,} of {plural(cells, 'cell')}."
    if series.kind == "words":
        return f"{series.label} is {_counted(present)}."
    having = f", in the {plural(len(present), 'cell')} with one" if len(present) < cells else ""
    low, high = number(present.min()), number(present.max())
    values = f"is {low}" if low == high else f"ranges from {low} to {high}"
    return f"{series.label} {values}{having}."


def _counted(words: np.ndarray) -> str:
    counts = Counter(words.tolist()).most_common()
    if len(counts) > MOST_WORDS:
        return f"one of {len(counts):,} different texts, such as {_shown(counts[0][0])}"
    return ", ".join(f"{_shown(word)} in {plural(count, 'cell')}" for word, count in counts)


def _shown(value: object) -> str:
    if isinstance(value, str):
        return f"“{value if len(value) <= 80 else textwrap.shorten(value, 80, placeholder='…')}”"
    return str(value).lower() if isinstance(value, np.bool_) else cell(value)


def _of_proofs(evidence: np.ndarray) -> str:
    opening = "The scan proves nothing beyond what the result of each cell does."
    if missing := int((evidence == NOT_KEPT).sum()):
        return (
            f"{opening} The results of {plural(missing, 'cell')} were not kept, so `verify` cannot "
            "recheck them; ask for `proofs` to keep all."
        )
    return f"{opening} `verify` rechecks each."
