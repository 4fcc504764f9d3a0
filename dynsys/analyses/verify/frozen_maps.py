"""The claims of `stability` and `cones` results, about the frozen map of the stored rule."""

import json
from collections.abc import Iterator

import xarray as xr

from dynsys.analyses.cone import cone
from dynsys.analyses.cones import describe_cone
from dynsys.analyses.stability import describe_threshold
from dynsys.analyses.verify.claims import Check, all_same, limit_is_noted
from dynsys.checks.thresholds import threshold_holds
from dynsys.engine.frozen.core import core_of
from dynsys.engine.frozen.frozen_map import Frozen, frozen_from
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable


def checked_frozen_map(traced: Trace) -> Frozen:
    assert traced.rule is not None
    edge = frozen_from(core_of(traced.rule))
    if not threshold_holds(edge.family, edge.threshold):
        raise NotApplicable("the frozen map's threshold is not proved")
    return edge


def check_threshold(result: xr.Dataset, traced: Trace) -> Iterator[Check]:
    edge = checked_frozen_map(traced)
    yield limit_is_noted(result, traced, edge.period)
    holds = all_same(result, describe_threshold(edge)) and not result["reason"].item()
    yield Check(
        f"the frozen map is Schur stable below S* = {float(result['threshold']):.10g}", holds
    )


def check_cone(result: xr.Dataset, traced: Trace) -> Iterator[Check]:
    edge = checked_frozen_map(traced)
    yield limit_is_noted(result, traced, edge.period)
    names = list(json.loads(result.attrs["start"]))
    holds = all_same(result, describe_cone(edge, cone(edge), names))
    yield Check(f"the cone is invariant above w = {float(result['invariant_from']):.6g}", holds)
