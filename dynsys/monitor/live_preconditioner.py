"""An imported rule's p, evaluated on the tensors that the real optimizer holds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from dynsys.engine.arithmetic.operations import COMPARISONS, OPERATIONS, on_floats
from dynsys.engine.tracing.array_terms import ArrayTerms, Term, terms_below
from dynsys.engine.tracing.rule import Rule
from dynsys.model.errors import NotApplicable

_REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "largest": torch.max, "least": torch.min}
_RENAMED: dict[str, Callable[..., torch.Tensor]] = {
    "min": torch.minimum,
    "max": torch.maximum,
    "keep": lambda a, b: torch.where(a != 0, b, 0),
}


class Live(NamedTuple):
    """One weight of a real optimizer, between two steps."""

    states: Sequence[torch.Tensor]  # x first
    t: int  # the steps that it has taken
    parameters: Mapping[str, float]


class LivePreconditioner:
    """For a rule whose p was found. Each weight is its own x."""

    def __init__(self, rule: Rule, slots: Sequence[str]) -> None:
        layout = rule.layout
        graph = rule.graph()
        placed = ArrayTerms(graph, layout, slots).read(graph.outputs)
        entries = [placed[k] for k in next(layout.spans("mark"))]
        self.p = entries[0].term
        if any(each not in ((self.p, None), (self.p, k)) for k, each in enumerate(entries)):
            raise NotApplicable("its preconditioner treats the entries of a tensor differently")
        # After a step, the terms that it stored need not be computed: the optimizer has them.
        buffers = enumerate(layout.names[1:], 1)
        self.stored = {placed[layout.entries(name).start].term: k for k, name in buffers}
        terms = terms_below([self.p])
        calls = {layout.calls[term.detail].kind for term in terms if term.name == "call"}
        if calls - {"gradient"} or any(term.name in ("some", "entry") for term in terms):
            raise NotApplicable("its preconditioner needs more than the gradient and the state")
        self.is_entrywise = not any(term.name in _REDUCTIONS for term in terms)
        self.lags = self.stored.keys().isdisjoint(terms)  # it reads the state before the step
        self.is_stored = not self._reads_gradient(self.p)

    def _reads_gradient(self, term: Term) -> bool:
        if term in self.stored or not term.is_moving:
            return False
        return term.name == "call" or any(map(self._reads_gradient, term.operands))

    def of_last_step(self, live: Live) -> torch.Tensor:
        """Only if it `is_stored`."""
        return _value(self.p, live, {term: live.states[k] for term, k in self.stored.items()}, None)

    def of_next_step(self, live: Live, gradient: torch.Tensor) -> torch.Tensor:
        return _value(self.p, live._replace(t=live.t + 1), {}, gradient)


def _value(root: Term, live: Live, known: dict[Term, Any], gradient: torch.Tensor | None) -> Any:
    x = live.states[0]

    def tensor(value: Any) -> torch.Tensor:
        return torch.as_tensor(value, dtype=x.dtype, device=x.device)

    def value_of(term: Term) -> Any:
        if term not in known:
            known[term] = computed(term, [value_of(each) for each in term.operands])
        return known[term]

    def computed(term: Term, operands: list[Any]) -> Any:
        if term.name in OPERATIONS and not term.is_moving:
            return on_floats(term.name, operands[0], operands[-1])
        if term.name in OPERATIONS:
            result = (_RENAMED.get(term.name) or getattr(torch, term.name))(*map(tensor, operands))
            return tensor(result) if term.name in COMPARISONS else result
        if term.name in _REDUCTIONS:
            return _REDUCTIONS[term.name](tensor(operands[0]).expand_as(x))
        match term.name:
            case "state":
                return live.states[term.detail]
            case "call":
                return gradient
            case "parameter":
                return np.float64(live.parameters[term.detail])
            case "const":
                return on_floats("const", term.detail, None)
        return np.float64(live.t)

    result = tensor(value_of(root)).expand_as(x)
    known.clear()  # the two functions above refer to each other, so nothing else frees it soon
    return result
