"""Making a definition of another library's optimizer: trace it, write it as a rule, check that."""

import io
import threading
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.bridges.importing import source, terms
from dynsys.bridges.importing.agreement import STEPS, Trial, treats_matrices_alike
from dynsys.bridges.importing.arguments import Arguments, unlike
from dynsys.bridges.importing.library import Library, Starter, TrialLoss
from dynsys.bridges.importing.refusals import NeedsValues, Refused, Untraceable, explained
from dynsys.bridges.importing.step import Step, first_point, reduced
from dynsys.model.definitions import Definition, Variable
from dynsys.model.errors import DynsysError, InputError
from dynsys.model.values import ANYWHERE, Range
from dynsys.model.wording import plural
from dynsys.progress import stage

FOLLOWS = 1e-12  # a greater distance from the real run is stated
ANY_DIMENSION = 3  # on which a network's rule is traced
LARGEST = 20_000
_one_import_at_a_time = threading.RLock()  # an import borrows the library


class Imported(NamedTuple):
    definition: Definition
    step: Step  # which says where the library keeps each state
    treats_matrices_alike: bool


@dataclass(frozen=True)
class Foreign:
    """An optimizer of another library, with its arguments. It is a `model.definitions.Origin`."""

    library: Library
    arguments: Arguments
    notes: tuple[str, ...] = ()
    kind: str = "optimizer"

    @staticmethod
    def of(library: Library) -> "Foreign":
        return Foreign(library, Arguments.of(library.declared()))

    @property
    def name(self) -> str:
        return self.library.name

    @property
    def keywords(self) -> list[str]:
        return list({**self.arguments.entries, **self.arguments.declared})

    def given(self, values: Mapping[str, Any]) -> "Foreign":
        return replace(self, arguments=self.arguments.changed(values))

    def definition(self, dimension: int | None) -> Definition:
        found = self.imported(dimension or ANY_DIMENSION)
        if dimension is None and not (found.treats_matrices_alike and self.ignores_size()):
            raise InputError(
                f"the step of {self.name} depends on how the weights are split into tensors, and "
                "a model's x is one flat vector; `dynsys.watch` follows the real loop"
            )
        return found.definition

    def imported(self, dimension: int) -> Imported:
        if dimension > LARGEST:
            raise InputError(f"an optimizer is imported on at most {LARGEST:,} coordinates")
        try:
            with stage("importing"), self.borrowed():
                return self._checked(dimension)
        except Refused as error:
            raise InputError(f"{self.name} cannot be imported: {error}") from error
        except DynsysError:
            raise
        except (Exception, Untraceable) as error:
            raise InputError(f"{self.name} cannot be imported: {explained(error)}") from error

    def ignores_size(self) -> bool:
        """Whether each entry takes the same step in a tensor of any size."""
        with self.borrowed():
            traces = [self._traced(first_point(size)) for size in (3, 5)]
        sources = {source.written("", "", step, parameters, {}) for step, parameters in traces}
        return len(sources) == 1 and traces[0][0].is_entrywise

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """The library, to ourselves and in silence."""
        with (
            _one_import_at_a_time,
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            self.library.borrowed(self.arguments.values),
        ):
            yield

    def _checked(self, dimension: int) -> Imported:
        x = first_point(dimension)
        started = self._runnable(x.sample)
        step, parameters = self._traced(x)
        is_alike = treats_matrices_alike(started)
        settings = self._settings(parameters)
        size = "" if step.is_entrywise else f", for {plural(x.size, 'coordinate')}"
        about = f"{self.name}, imported with {self.library.package}{size}."
        rule = source.defined(source.written(self.name, about, step, parameters, settings))
        given = {leaf: float(leaf.sample) for leaf in parameters.values()}
        drift = self._drift(Trial(step, rule, given, started))
        notes = list(self.notes)
        if drift > FOLLOWS:
            cause = "computes in part in float32" if step.rounds else "amplifies rounding"
            notes.append(
                f"{self.name} {cause}, so a trial run of {STEPS} steps from x near 1 and this "
                f"rule's differed by up to {drift:.1g}."
            )
        if not is_alike:
            notes.append(
                f"{self.name} treats a matrix differently. This rule is what it does to a vector."
            )
        variables = {
            name: Variable(name, settings[name], form="setting")
            if name in settings
            else replace(rule.parameters[name], default=value)
            for name, value in self.arguments.entries.items()
            if name in rule.parameters
        }
        ignored = step.ignored_starts()
        states = tuple(
            replace(variable, is_set_by_first_step=state.key in ignored)
            for variable, state in zip(rule.states, step.states)
        )
        rule = replace(
            rule,
            name=self.name,
            states=states,
            parameters=variables,
            origin=self,
            notes=tuple(notes),
        )
        return Imported(rule, step, is_alike)

    def _runnable(self, x: np.ndarray) -> Starter:
        keywords = self.arguments.keywords()
        failure = "it cannot be made for a vector, with these arguments"
        try:
            started = self.library.starter(keywords)
            real = started(x)
            failure = "its step fails on a float64 vector and its gradient"
            real.advance(TrialLoss())
        except DynsysError:
            raise
        except Exception as error:
            raise Refused(f"{failure}: {explained(error)}") from error
        return started

    def _traced(self, x: terms.Term) -> tuple[Step, dict[str, terms.Term]]:
        numbers = self.arguments.numbers
        parameters = {name: terms.leaf("parameter", name, float(v)) for name, v in numbers.items()}
        while True:
            try:
                return reduced(
                    self.library.traced(self.arguments.keywords(parameters), x)
                ), parameters
            except NeedsValues as needed:
                parameters = {n: leaf for n, leaf in parameters.items() if n not in needed.names}

    def _drift(self, trial: Trial) -> float:
        """How far the two runs part. A rule that differs by more than rounding is refused."""
        comparison = trial.compared()
        faults = {"": comparison.fault}
        if elsewhere := self._at_other_parameters(trial):
            faults[", at other parameters"] = elsewhere.compared().fault
        for remark, gap in faults.items():
            if gap:
                share = "wholly" if gap.size >= 1 else f"by {gap.size:.1g} of a step"
                raise Refused(
                    f"its trace differs from the real optimizer {share}, {gap.where}{remark}"
                )
        return comparison.drift

    def _at_other_parameters(self, trial: Trial) -> Trial | None:
        """A sweep will use the rule there too."""
        others = {
            leaf: _other(value, trial.step.ranges.get(leaf.detail, ANYWHERE))
            for leaf, value in trial.parameters.items()
        }
        keywords = self.arguments.keywords({leaf.detail: value for leaf, value in others.items()})
        try:
            started = self.library.starter(keywords)
            if others:
                started(trial.step.states[0].leaf.sample)
        except Exception:  # it refuses them by a test that is no range
            return None
        return replace(trial, parameters=others, started=started) if others else None

    def _settings(self, traced: Collection[str]) -> dict[str, source.Setting]:
        """The other arguments that a reader of a result needs to know."""
        defaults = Arguments.of(self.library.declared()).entries
        return {
            name: _shown(value)
            for name, value in self.arguments.entries.items()
            if name not in (*traced, *source.RESERVED)
            and (isinstance(value, Fraction | int) or repr(value) != repr(defaults.get(name)))
        }


def _shown(setting: Any) -> source.Setting:
    """A schedule or a class is known by its name alone."""
    if setting is None or type(setting) in (Fraction, float, int, bool, str):
        return setting
    return (
        repr(setting)
        if isinstance(setting, tuple)
        else getattr(setting, "__name__", type(setting).__name__)
    )


def _other(value: float, allowed: Range) -> float:
    other = unlike(value)
    return other if Fraction(other) in allowed else value
