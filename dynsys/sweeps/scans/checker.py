"""What `verify` does for a scan: it rechecks each cell's own result, and gathers them all again."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from dynsys.model.presentation import Check, presentation_of
from dynsys.model.values import exact, exact_array, typed
from dynsys.model.wording import plural
from dynsys.progress import progress
from dynsys.sweeps.grid import Place
from dynsys.sweeps.scans.columns import as_dataset
from dynsys.sweeps.scans.evidence import NOT_KEPT, unpacked
from dynsys.sweeps.scans.gathering import gather
from dynsys.sweeps.scans.records import OK, Record
from dynsys.sweeps.scans.series import where
from dynsys.verification import verify


def check(scan: xr.Dataset, graph: None) -> Iterator[Check]:
    """One check for all the cells whose proofs hold, and one for each claim that does not."""
    scan = scan.compute()
    axes = {str(dim): scan[dim].values for dim in scan["status"].dims}
    status, reason, answered, texts = (
        scan[name].values for name in ("status", "reason", "answered", "evidence")
    )
    # Functions of the user's are not stored, so what they measured is left out.
    measures = json.loads(scan.attrs["options"])["measure"]
    readers = {name: source or (lambda result: None) for name, source in measures.items()}
    records = []
    proving = 0
    with progress("cells", status.size) as advance:
        for index in np.ndindex(status.shape):
            advance(1)
            if not answered[index]:
                records.append(Record(str(status[index]), str(reason[index])))
            elif texts[index] not in ("", NOT_KEPT):
                own = unpacked(str(texts[index]))
                labels = {name: np.asarray(axes[name][k]).item() for name, k in zip(axes, index)}
                proofs = verify(own)
                checks = [*proofs, Check("the result is this cell's", _is_of(own, scan, labels))]
                failed = [claim for claim, holds in checks if not holds]
                yield from (Check(f"at {where(scan, index)}, {claim}", False) for claim in failed)
                proving += bool(proofs and not failed)
                values = gather(presentation_of(own), own, readers).values
                records.append(Record(OK, "", tuple(values), tuple(values.values())))
    if proving:
        yield Check(f"all that is called proved in {plural(proving, 'cell')} holds there", True)
    if missing := status.size - len(records):
        cells = plural(missing, "cell")
        yield Check(f"the results of {cells} were kept; scan again, and ask for `proofs`", False)
        return
    due = as_dataset(axes, records)
    others = {str(name).removeprefix("own_") for name in set(scan.data_vars) - set(due.data_vars)}
    yield Check(
        "the scan's values are those of its cells' results",
        all(name in scan and scan[name].equals(due[name]) for name in due.data_vars)
        and others <= {"evidence", *(name for name, source in measures.items() if not source)},
    )


def _is_of(own: xr.Dataset, scan: xr.Dataset, labels: dict[str, Any]) -> bool:
    """Whether a result has the scan's rule, loss, options and parameters, and a cell's labels."""
    asked = json.loads(scan.attrs["options"])
    parameters, start, options = (
        json.loads(own.attrs[key]) for key in ("parameters", "start", "options")
    )
    due = json.loads(scan.attrs["parameters"])
    for axis, located in json.loads(scan.attrs["places"]).items():
        place = located and Place(*located)
        if not place:
            value = options.get(axis.rpartition(".")[2])
        elif not place.is_state and place.key not in parameters:
            continue  # an import does not state a setting that has the library's default
        else:
            value = (start if place.is_state else parameters)[place.key]
            if place.entry is not None:
                value = np.ravel(value)[place.entry].item()
            if not place.is_state:
                due[place.key] = _with_entry(due.get(place.key), place.entry, value)
        if not _is_labelled(value, labels[axis]):
            return False
    return (
        all(own.attrs.get(key) == scan.attrs.get(key) for key in ("map", "loss"))
        and own.attrs["analysis"] == asked["analysis"]
        and all(parameters.get(name, value) == value for name, value in due.items())
        and all(options.get(name) == value for name, value in asked["options"].items())
    )


def _with_entry(values: Any, entry: int | None, value: Any) -> Any:
    if entry is None:
        return value
    entries = np.array(values, object)
    entries.flat[entry] = value
    return entries.tolist()


def _is_labelled(value: Any, label: Any) -> bool:
    if isinstance(label, str):
        return f"{label} (".lower().startswith(f"{typed(value)} (".lower())  # it may be numbered
    if isinstance(label, bool):
        return value is label
    return bool((exact_array(value, "an axis") == exact(label)).all())
