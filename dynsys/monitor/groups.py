"""The frozen map of each parameter group of a real optimizer, at its present settings."""

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from dynsys.bridges.importing import LEARNING_RATES
from dynsys.bridges.importing.optimizers import Foreign
from dynsys.bridges.importing.refusals import Refused
from dynsys.bridges.importing.torch_instances import of_class, of_group, settings_of
from dynsys.bridges.importing.torch_optimizers import TorchOptimizer
from dynsys.bridges.importing.torch_places import value_at
from dynsys.engine.frozen.core import core
from dynsys.engine.frozen.preconditioner import preconditioner
from dynsys.engine.frozen.stand_in import FEW, clock_values
from dynsys.engine.frozen.step_maps import step_maps
from dynsys.engine.frozen.step_thresholds import Edges
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.tracer import parameter_slots, traced_rule
from dynsys.model.definitions import Definition, GivenThreshold
from dynsys.model.errors import DynsysError, NotApplicable
from dynsys.model.parameters import LOSS
from dynsys.model.system import System, bind
from dynsys.monitor.live_preconditioner import Live, LivePreconditioner

SETTLED = 5e-4
ABRUPT = "its preconditioner can change wholly in one step, so a frozen map does not describe it"


class Edge(NamedTuple):
    """w is 2·inverse times the top eigenvalue of (H + shift)/p."""

    inverse: float  # 1/S*; NaN if this step has no threshold
    shift: float
    divides: bool  # false where the step does not use p, as RAdam's first do not


class GroupRule:
    """An imported optimizer, for all the groups and steps that differ from it only in numbers."""

    def __init__(self, foreign: Foreign, has_matrices: bool, threshold: Any) -> None:
        numbers = foreign.arguments.numbers
        # A warm-up starts from 0, at which a rule shows nothing of itself.
        self.foreign = foreign.given({k: 1e-3 for k in LEARNING_RATES if numbers.get(k) == 0})
        assert isinstance(foreign.library, TorchOptimizer) and foreign.library.original
        self.further = foreign.library.original.group  # entries of the group that are no arguments
        imported = self.foreign.imported(FEW)
        if has_matrices and not imported.treats_matrices_alike:
            raise NotApplicable("it treats a matrix as a whole, so it has no frozen map")
        self.step = imported.step
        self.system = _on_a_quadratic(imported.definition, FEW, threshold)
        self.core = core(self.system)
        found = preconditioner(self.system)
        self.expression = found.expression
        self.is_abrupt = found.is_abrupt
        self.slots = parameter_slots(self.system)
        self.names = [name for name in self.slots if not name.startswith(LOSS)]
        rule = traced_rule(self.system).marked
        self.p = LivePreconditioner(rule, self.slots) if rule.preconditioners else None
        if not self.foreign.ignores_size():
            self._require_same_at_any_size(threshold)
        self.varied = {name for name in self.names if name in LEARNING_RATES}
        self._edges = functools.cache(lambda free: Edges(self.core, free))
        self._require_frozen_map()
        self.clocks = clock_values(traced_rule(self.system), self.core.clocks)

    def _require_frozen_map(self) -> None:
        edges = self._edges(())
        for _, case, _ in edges.cases_at(np.array([LATE])):
            if isinstance(case, str):
                raise NotApplicable(case)

    def _require_same_at_any_size(self, threshold: Any) -> None:
        """p and S* were found on one short vector, and are used on many tensors of other sizes."""
        other = _on_a_quadratic(self.foreign.imported(FEW + 4).definition, FEW + 4, threshold)
        ours, theirs = (
            step_maps(each, np.array([2, LATE])).inverse for each in (self.system, other)
        )
        is_same = preconditioner(other).expression == self.expression
        is_same &= np.allclose(ours, theirs, rtol=1e-12, atol=0, equal_nan=True)
        has_norms = self.p is not None and not self.p.is_entrywise
        if not is_same or (has_norms and not _are_apart(self.foreign)):
            raise NotApplicable("its frozen map depends on how the weights form tensors")

    def edges(self, values: Mapping[str, float], t: int, factors: Sequence[float]) -> list[Edge]:
        """Of step t, with the learning rate multiplied by each factor."""
        given = self.system.parameters
        self.varied |= {name for name in self.names if values[name] != float(given[name])}
        free = tuple(k for k, name in enumerate(self.slots) if name in self.varied)
        columns = [
            values[name] * (np.array(factors) if name in LEARNING_RATES else np.ones(len(factors)))
            for name in map(self.slots.__getitem__, free)
        ]
        maps = self._edges(free).maps(np.full(len(factors), t), columns)
        rows = zip(maps.inverse.tolist(), maps.shifts[:, 0].tolist(), maps.marked.tolist())
        return [Edge(*row) for row in rows]


def _on_a_quadratic(definition: Definition, dimension: int, threshold: Any = None) -> System:
    given = {} if threshold is None else {"threshold": threshold}
    return bind(
        replace(definition, origin=None), None, {f"{LOSS}curvature": [1] * dimension, **given}
    )


def _are_apart(foreign: Foreign) -> bool:
    """Whether a tensor's steps stay the same beside another, at gradients too small to clip."""
    assert isinstance(foreign.library, TorchOptimizer)
    ends = []
    with foreign.borrowed():
        for count in (1, 2):
            weights = [torch.nn.Parameter(torch.arange(1.0, 6) ** k) for k in range(1, count + 1)]
            optimizer = foreign.library.made(weights, **foreign.arguments.keywords())
            for _ in range(3):
                for weight in weights:
                    weight.grad = 1e-4 * weight.detach().sin()
                optimizer.step()
            ends.append(weights[0].detach())
    return bool(torch.allclose(*ends, rtol=1e-13, atol=0))


class Member(NamedTuple):
    """One weight, with all that its frozen map needs."""

    rule: GroupRule
    values: Mapping[str, float]
    t: int | None  # None if the optimizer does not count
    buffers: Sequence[Any]  # None for one that the optimizer has not made yet

    @property
    def step(self) -> int:
        return LATE if self.t is None else max(self.t, 1)

    @property
    def has_state(self) -> bool:
        return self.t != 0 and all(buffer is not None for buffer in self.buffers)

    @property
    def keeps_time(self) -> bool:
        """Whether each state that only keeps time holds what the frozen map takes it to."""
        for k, clock in self.rule.clocks.items():
            (due,) = clock([self.step + 1.0])
            held = torch.as_tensor(self.buffers[k - 1]).flatten()[0].item()
            if abs(held - due) > SETTLED * (abs(due) or 1):
                return False
        return True

    def live(self, weight: torch.Tensor, dtype: torch.dtype) -> Live:
        states = [
            torch.as_tensor(state, dtype=dtype, device=weight.device).detach()
            for state in (weight, *self.buffers)
        ]
        shaped = [s.reshape(weight.shape if s.numel() == weight.numel() else ()) for s in states]
        return Live(shaped, self.step, self.values)


class Groups:
    """Imports an optimizer once for each set of switches, however many groups share that."""

    def __init__(self, optimizers: Sequence[Any], threshold: Any) -> None:
        self.threshold = threshold
        if threshold is not None:
            GivenThreshold.of(threshold)
        self.optimizers = optimizers
        self.rules: dict[Hashable, GroupRule | str] = {}
        self.classes = {type(each): of_class(type(each)) for each in optimizers}

    @property
    def sign(self) -> int:
        """−1 if every group maximises. Its rule is then taken to minimise the negative."""
        groups = [group for each in self.optimizers for group in each.param_groups]
        return -1 if all(group.get("maximize") for group in groups) else 1

    @property
    def expression(self) -> str:
        """What p is; nothing if there is none."""
        found = (r.expression for r in self.rules.values() if isinstance(r, GroupRule) and r.p)
        return ", or ".join(dict.fromkeys(found))

    def members(self) -> dict[torch.Tensor, Member]:
        """Raises NotApplicable, with the reason, if some group has no frozen map."""
        return {
            weight: member
            for optimizer in self.optimizers
            for index in range(len(optimizer.param_groups))
            for weight, member in self._members_of(optimizer, index)
        }

    def _members_of(self, optimizer: Any, index: int) -> Iterator[tuple[torch.Tensor, Member]]:
        group = optimizer.param_groups[index]
        weights = [weight for weight in group["params"] if weight.requires_grad]
        if not weights:
            return
        if self.sign < 0:
            group = group | {"maximize": False}
        plain = self.classes[type(optimizer)]
        arguments = plain.arguments.changed(settings_of(optimizer, group, plain.arguments.declared))
        rule = self._rule(optimizer, group, arguments, any(weight.ndim > 1 for weight in weights))
        values = {name: float(value) for name, value in arguments.numbers.items()}
        for weight in weights:
            counts = [
                float(value_at(optimizer, key, weight, index) or start) - start
                for key, start in rule.step.clocks.items()
            ]
            buffers = [value_at(optimizer, s.key, weight, index) for s in rule.step.states[1:]]
            yield weight, Member(rule, values, round(counts[0]) if counts else None, buffers)

    def _rule(self, optimizer: Any, group: dict, arguments: Any, has_matrices: bool) -> GroupRule:
        numbers = arguments.numbers
        # A number that is 0 takes terms out of the rule, and may change what its p is.
        shape = {k: numbers[k] != 0 if k in numbers else v for k, v in arguments.entries.items()}
        shape |= dict.fromkeys(LEARNING_RATES) | {k: v for k, v in group.items() if type(v) is bool}
        key: tuple = (type(optimizer), has_matrices, repr(shape), frozenset(group))
        while True:
            if key not in self.rules:
                try:
                    self.rules[key] = GroupRule(
                        of_group(optimizer, group), has_matrices, self.threshold
                    )
                except Refused as error:
                    self.rules[key] = f"it does not import, as {error}"
                except DynsysError as error:
                    self.rules[key] = str(error)
            rule = self.rules[key]
            if isinstance(rule, str):
                raise NotApplicable(rule)
            built_in = {name: value for name, value in numbers.items() if name not in rule.names}
            built_in |= {name: group[name] for name in rule.further}
            own = {**rule.foreign.arguments.numbers, **rule.further}
            if all(repr(own[name]) == repr(value) for name, value in built_in.items()):
                return rule
            key = (key, repr(built_in))
