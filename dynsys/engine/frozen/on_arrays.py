"""A traced rule evaluated on a network's arrays, for the p that its own function does not mark."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import OPERATIONS, on_floats, on_floats_with_warnings
from dynsys.engine.tracing.array_terms import ArrayTerms, Term, terms_below
from dynsys.engine.tracing.rule import Rule
from dynsys.model.errors import NotApplicable

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "prod": np.prod,
    "mean": np.mean,
    "largest": np.max,
    "least": np.min,
}
Fill = Callable[[Any], Any]


class Fillers(NamedTuple):
    """What stands for each kind of call."""

    gradient: Fill
    mark: Fill
    value: Fill


class Stepped(NamedTuple):
    states: list[np.ndarray]
    further: list[np.ndarray]  # the outputs after the states and the calls' arguments


class WholeArrays:
    """A rule that treats all its coordinates alike, for any number of them."""

    def __init__(self, rule: Rule, slots: Sequence[str], parameters: Mapping[str, Any]) -> None:
        self.layout = layout = rule.layout
        self.parameters = parameters
        graph = rule.graph()
        placed = ArrayTerms(graph, layout, slots).read(graph.outputs)
        spans = [*map(layout.entries, layout.names), *layout.spans()]
        self.outputs = [placed[span.start].term for span in spans]
        self.further = list(dict.fromkeys(each.term for each in placed[layout.t :]))
        are_alike = all(
            placed[k].term is term and placed[k].coordinate in (None, k - span.start)
            for span, term in zip(spans, self.outputs)
            for k in span
        )
        terms = terms_below([*self.outputs, *self.further])
        if not are_alike or any(map(_singles_out, terms)):
            raise NotApplicable("the rule treats its coordinates differently")

    @np.errstate(all="ignore")
    def __call__(self, t: int, states: Sequence[np.ndarray], fillers: Fillers) -> Stepped:
        count = len(states)
        shape = states[0].shape
        values: dict[Term, Any] = {}
        results: list[Any] = []

        def value_of(root: Term) -> Any:
            for term in terms_below([root]):
                if term not in values:
                    operands = [values[each] for each in term.operands]
                    values[term] = self._evaluated(term, operands, t, states, results)
            return values[root]

        for call, argument in zip(self.layout.calls, self.outputs[count:]):
            results.append(getattr(fillers, call.kind)(np.broadcast_to(value_of(argument), shape)))
        following = zip(map(value_of, self.outputs), states)
        return Stepped(
            [np.broadcast_to(value, state.shape) for value, state in following],
            list(map(value_of, self.further)),
        )

    def _evaluated(
        self, term: Term, operands: list[Any], t: int, states: Sequence[np.ndarray], results: list
    ) -> Any:
        if term.name in OPERATIONS:
            return on_floats_with_warnings(term.name, operands[0], operands[-1])
        if term.name in _REDUCTIONS:
            return _REDUCTIONS[term.name](np.broadcast_to(operands[0], states[0].shape))
        match term.name:
            case "const":
                return on_floats("const", term.detail, None)
            case "state":
                return states[term.detail]
            case "call":
                return results[term.detail]
            case "parameter":
                return np.ravel(self.parameters[term.detail]).astype(float)
            case "entry":
                return operands[0][term.detail]
        return np.float64(t)


def _singles_out(term: Term) -> bool:
    return term.name == "some" or (term.name == "entry" and term.operands[0].name != "parameter")


class EachEntry:
    """Any rule that was traced at the network's own size. It is slower, and has the same call."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.values = [on_floats_with_warnings("const", value, None) for value in rule.values]

    @np.errstate(all="ignore")
    def __call__(self, t: int, states: Sequence[np.ndarray], fillers: Fillers) -> Stepped:
        layout = self.rule.layout

        def spread(fill: Fill) -> Fill:
            return lambda argument: np.broadcast_to(fill(np.array(argument)), len(argument))

        outputs = self.rule.evaluate(
            on_floats_with_warnings,
            self.values,
            np.concatenate(states),
            np.float64(t),
            spread(fillers.gradient),
            spread(fillers.mark),
            lambda point: fillers.value(np.array(point)),
        )
        following = [np.array(outputs[layout.columns(name)]) for name in layout.names]
        return Stepped(following, [np.array(outputs[layout.t :])])
