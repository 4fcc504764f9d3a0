"""Rechecking the proofs in a stored result, with no search and none of the user's code."""

import json
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np
import xarray as xr

from dynsys.analyses.verify import first_release
from dynsys.analyses.verify.certificates import check_certificate
from dynsys.analyses.verify.claims import Check, sentences_follow
from dynsys.analyses.verify.cycles import check_orbits
from dynsys.analyses.verify.frozen_maps import check_cone, check_threshold
from dynsys.engine.tracing.trace import Trace
from dynsys.model.analysis import findings
from dynsys.model.errors import DynsysError, InputError

CHECKERS: dict[str, Callable[[xr.Dataset, Trace], Iterator[Check]]] = {
    "orbits": check_orbits,
    "certificate": check_certificate,
    "stability": check_threshold,
    "cones": check_cone,
}
_FLAGS = ("proved", "complete", "threshold_proved", "invariance_proved", "converges_globally")


def verify(result: xr.Dataset) -> list[Check]:
    """Recheck all that a result calls proved, and that its sentences follow from its values.

    The result is one of `orbits`, `certificate`, `stability` or `cones`. The list is empty if it
    claims no proof.
    """
    kind = result.attrs.get("analysis") if isinstance(result, xr.Dataset) else type(result).__name__
    if kind not in CHECKERS:
        raise InputError(
            f"only orbits and certificates, thresholds and cones hold proofs, and this is {kind!r}"
        )
    try:
        if not _claims_a_proof(result):
            return []
        if first_release.wrote(result):
            result, traced = first_release.upgraded(result)
        else:
            traced = Trace.from_data(json.loads(result.attrs["graph"])["trace"])
        return [
            Check("the parameters are those of the stored graph", _has_parameters(result, traced)),
            *CHECKERS[kind](result, traced),
            Check("the summary follows from the values", sentences_follow(result)),
        ]
    except DynsysError as error:
        return [Check(f"the hypotheses hold ({error})", False)]
    except (LookupError, TypeError, ValueError, ArithmeticError, AssertionError, AttributeError):
        return [Check("the result is whole", False)]


def _claims_a_proof(result: xr.Dataset) -> bool:
    flags = [result[name].values for name in result.data_vars if str(name).endswith(_FLAGS)]
    return (
        any(finding.basis == "proved" for finding in findings(result))
        or any(flag.dtype == bool and flag.any() for flag in flags)
        or ("verdict" in result and result["verdict"].item() != "unknown")
        or ("cutoff" in result and bool(np.isfinite(result["cutoff"])))
    )


def _has_parameters(result: xr.Dataset, traced: Trace) -> bool:
    stated = json.loads(result.attrs["parameters"])
    values = [
        Fraction(str(value))
        for name in dict.fromkeys(traced.slots)
        for value in np.ravel(stated[name])
    ]
    in_graph = (
        json.loads(result.attrs["graph"])["parameters"] if "graph" in result.attrs else stated
    )
    return in_graph == stated and values == list(traced.values)
