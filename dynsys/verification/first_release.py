"""Results of release 0.1.0, brought into the form that the checks read.

That release stored a rule's limit in t and not the rule, and took the frozen map from a second
trace, on hx²/2 in two coordinates: the probe. With a threshold or a cone it stored no graph.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from dynsys.engine.arithmetic.operations import on_floats
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import UNDEFINED, Node
from dynsys.engine.tracing.layout import Call, Layout
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model import registry
from dynsys.model.errors import NotApplicable
from dynsys.model.provenance import stored_names
from dynsys.model.system import bind
from dynsys.model.values import span
from dynsys.searches.lyapunov.rechecking import recheck_certificate

AGAIN = "release 0.1.0 did not store what it takes to check this; run it again"


def wrote(result: xr.Dataset) -> bool:
    return result.attrs["dynsys_version"] == "0.1.0"


def upgraded(result: xr.Dataset) -> tuple[xr.Dataset, Trace]:
    traced = _from_catalogue(result) or _from_graph(result)
    added: dict[str, Any] = {"scope": "", "touch": "", "every": 1, "own_thresholds": False}
    added["lowest_is_exact"] = False
    if "converges_globally" in result:
        added |= _of_certificate(result, traced)
    if "complete" in result:
        box = json.loads(result.attrs["options"])["box"]
        ends = [span(box[name], name) for name in json.loads(result.attrs["start"])]
        added["box"] = (
            ("entry", "end"),
            np.repeat(np.array(ends, float), traced.size // len(ends), 0),
        )
    return result.assign(added), traced


def _of_certificate(result: xr.Dataset, traced: Trace) -> dict[str, Any]:
    hypotheses = json.loads(result.attrs["hypotheses"])
    added: dict[str, Any] = {"limit_converges": result["converges_globally"]}
    if "entries" in hypotheses:
        return added | {"whole_state": len(hypotheses["entries"]) == traced.size}
    bounds = recheck_certificate(traced, hypotheses, "none", None, None).bounds
    assert bounds is not None
    added |= {
        name: getattr(bounds, name) for name in ("modes", "left_out", "has_clips", "has_decay")
    }
    return added | {"nonnegative": ", ".join(bounds.nonnegative)}


def _from_catalogue(result: xr.Dataset) -> Trace | None:
    """A built-in rule on a built-in loss can be traced again."""
    found = {}
    for heading in ("map", "loss"):
        if heading in result.attrs:
            known = (
                registry.registered(kind, result.attrs[heading]) for kind in registry.KINDS[heading]
            )
            built_in = next(filter(registry.is_built_in, known), None)
            if built_in is None or built_in.source != result.attrs[f"{heading}_source"]:
                return None
            found[heading] = built_in
    return trace(bind(found["map"], found.get("loss"), json.loads(result.attrs["parameters"])))


def _from_graph(result: xr.Dataset) -> Trace:
    if "limit" in result.attrs or "graph" not in result.attrs:
        raise NotApplicable(AGAIN)
    graph = json.loads(result.attrs["graph"])
    names = stored_names(result)
    traced = Trace.from_data(graph["trace"], names)
    if not graph["probe"]:
        return traced
    rule = _rule_of(Trace.from_data(graph["probe"], names), traced)
    if not _is_the_step(rule, traced):
        raise NotApplicable("release 0.1.0 derived a frozen map that is not this rule's")
    return replace(traced, rule=rule)


def _rule_of(probe: Trace, traced: Trace) -> Rule:
    """The probe on every coordinate, with each product h·y read as the gradient at y."""
    count = len(traced.layout.states)
    dimension = traced.layout.dimension
    states = np.array([expressions.leaf() for _ in range(traced.size)]).reshape(count, dimension)
    parameters = [expressions.leaf() for _ in traced.values]
    own = [node for node, slot in zip(parameters, traced.slots) if slot in probe.slots]
    curvature = expressions.leaf()
    is_marked = len(probe.program.outputs) > count

    def coordinate(i: int) -> list[tuple[Node, Node]]:
        """Each input, with the output at its position."""
        calls: list[tuple[Node, Node]] = []

        def arithmetic(name: str, a: Any, b: Any) -> Node:
            if name == "mul" and (a is curvature) != (b is curvature):
                calls.append((expressions.leaf(), a if b is curvature else b))
                return calls[-1][0]
            if a is curvature or b is curvature:
                raise NotApplicable(AGAIN)
            return expressions.apply(name, a, b)

        p = expressions.leaf()
        others = [UNDEFINED] * (probe.program.inputs - count - 2)
        outputs = probe.program.bind(arithmetic, own)([*states[:, i], curvature, p, *others])
        marks = [(p, outputs[-1] if dimension == 1 else UNDEFINED)] if is_marked else []
        return [*zip(states[:, i], outputs), *calls, *marks]

    pairs = np.array([coordinate(i) for i in range(dimension)])
    inputs = pairs[..., 0].T.ravel()
    outputs = pairs[..., 1].T.ravel()
    calls = [Call("gradient", dimension)] * (pairs.shape[1] - count - is_marked)
    if is_marked:
        calls.append(Call("mark", dimension))
    program = record(
        Layout.join(inputs, expressions.leaf()), parameters, outputs, probe.program.exact
    )
    return Rule(program, replace(traced.layout, calls=tuple(calls)), traced.values)


def _is_the_step(rule: Rule, traced: Trace) -> bool:
    assert traced.loss is not None
    z = np.random.default_rng(0).uniform(0.1, 1, traced.size)
    true = np.array(traced.program.at(on_floats, traced.values)(Layout.join(z, 1)))
    of_loss = traced.loss.at(on_floats, traced.values)
    values = map(float, traced.values)
    found = rule.evaluate(
        on_floats, values, z, 1, lambda x: of_loss(x)[1:], lambda _: true[traced.size :]
    )
    gaps = abs(np.array(found[: traced.size]) - true[: traced.size])
    return bool(
        np.isfinite(gaps[: rule.dimension]).all()
        and not (gaps > 1e-9 * (1 + abs(true[: traced.size]))).any()
    )
