"""A definition bound to its loss, its parameters and its start."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from dynsys.model import notebook, registry, restarts
from dynsys.model.data import Data
from dynsys.model.definitions import Definition, GivenThreshold, Variable
from dynsys.model.errors import InputError, NotApplicable, unknown
from dynsys.model.network import Network
from dynsys.model.noise import SETTINGS, Noise
from dynsys.model.parameters import (
    DATA,
    LOSS,
    are_numbers,
    arguments,
    data_sources,
    declarations,
    loss_variables,
    noise_variables,
    own_arguments,
    read_values,
    resolved,
    values_of,
)
from dynsys.model.starts import Shape, checked_data, first_point, one_if_alike, own_start
from dynsys.model.values import tidy, typed

T = TypeVar("T")

DEFAULT_STEPS = 30_000


@dataclass(frozen=True, eq=False)
class System:
    """What every analysis takes. Make one with `dynsys.system`.

    Attributes:
        definition: The map or the optimizer.
        loss: An optimizer's loss; None for a plain map.
        parameters: The exact value of each. The loss's own are under `loss.NAME`. The
            settings of noise, and a loss's `data`, are among them only if they were given.
        start: Each state's exact start, as a flat array.
        t: How many steps were taken before the start.
        shapes: Each state's shape as the rule receives it, which is () for a single number.
        given: The states whose starts were given with `starting_at`, and so follow no other.
        data: The rows over which the loss is a mean; None if it has none.
        swept: The parameters that a sweep is about to vary, up to their present values.
    """

    definition: Definition
    loss: Definition | Network | None
    parameters: Mapping[str, Any]  # exact; the loss's own are under "loss.NAME"
    start: Mapping[str, np.ndarray]
    t: int = 0
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    given: frozenset[str] = frozenset()
    data: Data | None = None
    swept: frozenset[str] = frozenset()
    _derived: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        """The name of the map or the optimizer."""
        return self.definition.name

    @property
    def is_optimizer(self) -> bool:
        """Whether it has a loss, as a plain map does not."""
        return self.loss is not None

    @property
    def dimension(self) -> int:
        """The loss's dimension; 1 for a plain map."""
        return len(next(iter(self.start.values()))) if self.is_optimizer else 1

    @property
    def state(self) -> list[Fraction]:
        """The start as one vector, with each state's coordinates in turn."""
        return [entry for values in self.start.values() for entry in values]

    @property
    def sizes(self) -> list[int]:
        """How many entries each state has."""
        return [len(values) for values in self.start.values()]

    @property
    def positions(self) -> int:
        """How many entries of `state` say where it is (those of x, or all of a plain map's)."""
        return self.dimension if self.is_optimizer else sum(self.sizes)

    @property
    def variables(self) -> dict[str, Variable]:
        """The declaration of each parameter."""
        return declarations(self.definition, self.loss)

    @property
    def noise_settings(self) -> dict[str, Any]:
        """Those of `noise`, `noise_seed`, `batch_size` and `replacement` that were given."""
        variables = self.variables
        return {k: v for k, v in self.parameters.items() if variables[k] is SETTINGS.get(k)}

    @property
    def noise(self) -> Noise:
        """The `size`, `seed`, `batch_size` and `replacement` of its gradients' noise."""
        given = self.noise_settings
        size = given.get("batch_size")
        replacement = given.get("replacement", True)
        is_whole = not replacement and self.data is not None and size == len(self.data)
        return Noise(
            given.get("noise", Fraction(0)),
            given.get("noise_seed", 0),
            None if is_whole else size,
            replacement,
        )

    def without_noise(self) -> "System":
        """A copy with the full loss's gradient, and with the mean of each draw that its rule makes.

        Examples:
            >>> dynsys.system("gd", eta=0.5, noise=0.1).without_noise().noise.size
            Fraction(0, 1)
        """

        def make() -> System:
            kept = {k: v for k, v in self.parameters.items() if k not in settings}
            quiet = replace(self.definition, is_quiet=True)
            return replace(self, definition=quiet, parameters=MappingProxyType(kept), _derived={})

        settings = self.noise_settings
        if self.definition.is_quiet and not settings:
            return self
        shared = self.derived("without noise", make)
        return replace(shared, start=self.start, t=self.t, given=self.given)

    def derived(self, key: str, make: Callable[[], T]) -> T:
        """`make()`, computed once for this system and for its copies with other starts.

        Args:
            key: The name under which the value is kept.
            make: Computes it. If it raises `NotApplicable`, so does every later call.
        """
        if key not in self._derived:
            try:
                self._derived[key] = make()
            except NotApplicable as error:
                self._derived[key] = error
        if isinstance(found := self._derived[key], NotApplicable):
            raise found.with_traceback(None)
        return found

    def parameter_name(self, name: str) -> str:
        """The key in `parameters` for a name as a user may spell it.

        Args:
            name: A parameter's name, or another spelling of it.

        Examples:
            >>> dynsys.system("adam").parameter_name("lr")
            'eta'
        """
        return resolved(name, self.variables, self.name)

    def with_parameters(self, changes: Mapping[str, Any]) -> "System":
        """A copy with other values for some parameters.

        The start stays, except for a state that follows one of them, or whose length one sets.

        Args:
            changes: The new values, by name.

        Examples:
            >>> dynsys.system("adam").with_parameters({"beta1": "2/3"}).parameters["beta1"]
            Fraction(2, 3)
        """
        if self.definition.origin and not are_numbers(changes, self.variables, self.name):
            return self._imported_again(changes)
        values = read_values(changes, self.variables, self.name)
        parameters = MappingProxyType({**self.parameters, **values})
        if not self.is_optimizer and any(self.variables[key].form == "count" for key in values):
            resized = _started(self.definition, None, parameters)
            if resized.shapes != self.shapes:
                kept = {name: one_if_alike(self.start[name]) for name in self.given}
                return replace(resized, t=self.t).starting_at(kept)
        data = self.data if data_sources(self.loss).isdisjoint(values) else None
        changed = replace(self, parameters=parameters, _derived={})
        changed = replace(
            changed, data=checked_data(self.loss, changed.noise_settings, parameters, data)
        )
        return restarts.following(changed, values, {})

    def with_threshold(self, threshold: Any) -> "System":
        """A copy whose S* is given by hand. w follows from it, and nothing is proved from it.

        Args:
            threshold: A positive number, or a function of the parameters that it names, and of `t`
                if it names that. None has S* derived again.

        Examples:
            >>> sam = dynsys.system("sam").with_threshold(lambda eta: 2 / eta)
            >>> dynsys.trajectory(sam, steps=1).w.values[1].item()
            0.1
        """
        if not self.is_optimizer:
            raise InputError(f"{self.name} is a plain map, so it takes no threshold")
        given = None if threshold is None else GivenThreshold.of(threshold)
        for name in set(given.names if given else ()) - {"t"}:
            self.parameter_name(name)
        return replace(self, definition=replace(self.definition, threshold=given), _derived={})

    def started_anew(self, changed: Collection[str]) -> "System":
        """At the start that `dynsys.system` would give it, if these parameters have a say in that.

        Starts that were given with `starting_at` stay.

        Args:
            changed: Keys of `parameters`.

        Examples:
            >>> moved = dynsys.system("gd").with_parameters({"center": 5})
            >>> moved.state, moved.started_anew(["loss.center"]).state
            ([Fraction(1, 1)], [Fraction(6, 1)])
        """
        read = {name for state in self.definition.states for name in state.made_from}
        if isinstance(self.loss, Definition):
            read |= {LOSS + name for name in self.loss.states[0].made_from}
            read |= data_sources(self.loss) if DATA in read else set()
        if read.isdisjoint(changed):
            return self
        anew = _started(self.definition, self.loss, self.parameters)
        if self.definition.origin and anew.dimension != self.dimension:
            anew = anew._imported_again({})
        kept = {name: one_if_alike(self.start[name]) for name in self.given}
        return replace(anew, t=self.t).starting_at(kept)

    def _imported_again(self, changes: Mapping[str, Any]) -> "System":
        """For a setting that an import built into the rule. The states may then be others."""
        variables = self.variables
        noise = self.noise_settings
        own = {k: v for k, v in self.parameters.items() if k not in noise}
        numbers = {k: v for k, v in own.items() if variables[k].form != "setting"}
        origin = self.definition.origin
        assert origin is not None
        origin = origin.given(arguments(numbers, ""))
        of_loss = {name: value for name, value in self.parameters.items() if name.startswith(LOSS)}
        origin, others = own_arguments(origin, self.loss, changes)
        of_loss = {k: v for k, v in of_loss.items() if v is not None}
        again = bind(origin, self.loss, of_loss | noise)
        kept = {name: self.start[name] for name in self.given if name in again.start}
        definition = replace(again.definition, threshold=self.definition.threshold)
        again = replace(again, definition=definition, t=self.t)
        return again.starting_at(kept).with_parameters(others)

    def starting_at(self, init: Mapping[str, Any] | None) -> "System":
        """A copy that starts elsewhere. Omitted states keep their values, or follow x.

        Args:
            init: The new start, by state or by entry, as in `x[3]`; or None for no change. `t`
                gives the number of steps already taken, so that the first step is number t + 1.

        Examples:
            >>> dynsys.system("adam").starting_at({"v": 0.25}).state
            [Fraction(1, 1), Fraction(0, 1), Fraction(1, 4)]
        """
        return self if init is None else restarts.started_at(self, init)

    def require_own_start(self, name: str) -> None:
        """Refuse to start a state elsewhere if that would have no effect.

        Args:
            name: The state's name.

        Examples:
            >>> dynsys.system("adam").require_own_start("m")
        """
        if self.state_variable(name).is_set_by_first_step and not self.t:
            raise InputError(
                f"the first step of {self.name} makes its own {name}; to give one, start from "
                "t=1 or later"
            )

    def followers(self, changed: Collection[str]) -> list[Variable]:
        """The states whose starts are made again when these change, in order.

        Args:
            changed: Names of states, and keys of `parameters`.

        Examples:
            >>> [state.name for state in dynsys.system("prodigy").followers(["x", "d0"])]
            ['d', 'origin']
        """
        moved = set(changed)
        found = []
        for state in self.definition.states:
            if state.follows and state.name not in self.given and moved & set(state.made_from):
                found.append(state)
                moved.add(state.name)
        return found

    def state_variable(self, name: str) -> Variable:
        """The declaration of a state, with its `name`, `default` and `range`.

        Args:
            name: The state's name; x0 is read as x.
        """
        states = {state.name: state for state in self.definition.states}
        for key in (name, tidy(str(name)), tidy(str(name)).lower().removesuffix("0")):
            if key in states:
                return states[key]
        raise unknown("state", name, states)

    def __reduce__(self) -> tuple:
        """Send it to a worker without what was derived from it."""
        start = (dict(self.start), self.t, dict(self.shapes), self.given, self.data, self.swept)
        return System, (self.definition, self.loss, dict(self.parameters), *start)

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={typed(value)}" for name, value in self.parameters.items())
        return f"{self._title} ({values})"

    @property
    def _title(self) -> str:
        return f"{self.name} on {self.loss.name}" if self.loss else self.name

    def _repr_html_(self) -> str:
        return notebook.as_html(self, self._title)


def system(
    definition: Any,
    /,
    loss: Any = None,
    **parameters: Any,
) -> System:
    """Bind a map or an optimizer to its parameters, and an optimizer to its loss.

    Args:
        definition: A name that `dynsys list` shows, `FILE.py:NAME`, or what `optimizer` or
            `discrete_map` made. Or a PyTorch optimizer's class or instance, an Optax optimizer's
            factory or finished chain, or `MODULE:NAME` for one of those.
        loss: A name, or what `loss` or `torch_loss` made. By default it is x²/2, from x = 1.
        **parameters: Values for the rule's parameters and the loss's. Floats and text ("0.1",
            "1/12") are held as exact rationals. Unless one of them has that name, `threshold` gives
            S* by hand, as `System.with_threshold` does. On the same terms `noise` adds so many
            standard normals to each gradient, `batch_size` rows of the loss's `data` are drawn at
            each step, with `replacement` unless that is false, and `noise_seed` decides the draws.

    Raises:
        InputError: If a name is unknown, or a value is missing or outside its range.

    Examples:
        >>> dynsys.system("henon", a="4/3")
        henon (a=4/3, b=0.3)
        >>> dynsys.system("adam", loss="double-well", lr=0.01).parameters["eta"]
        Fraction(1, 100)
    """
    return bind(definition, loss, parameters)


def bind(definition: Any, loss: Any, given: Mapping[str, Any]) -> System:
    """`system`, for parameters of any name."""
    definition = registry.find("map", definition)
    if definition.kind == "optimizer":
        loss = registry.find("loss", "quadratic" if loss is None else loss)
    elif loss is not None:
        raise InputError(f"{definition.name} is a plain map, so it takes no loss")
    origin = definition.origin if isinstance(definition, Definition) else definition
    own = origin.keywords if origin else definition.parameters
    if (
        "threshold" in given
        and "threshold" not in own
        and LOSS + "threshold" not in loss_variables(loss)
    ):
        others = {name: value for name, value in given.items() if name != "threshold"}
        return bind(definition, loss, others).with_threshold(given["threshold"])
    if origin:
        origin, given = own_arguments(origin, loss, given)
        known = values_of(given, loss_variables(loss) | noise_variables(origin.keywords, loss), "")
        x = first_point(loss, known, checked_data(loss, {}, known))
        definition = origin.definition(None if isinstance(loss, Network) else len(x))
    values = values_of(given, declarations(definition, loss), definition.name)
    return _started(definition, loss, MappingProxyType(values))


def _started(
    definition: Definition, loss: Definition | Network | None, values: Mapping[str, Any]
) -> System:
    """The system at its own start."""
    settings = noise_variables(definition.parameters, loss)
    data = checked_data(loss, {k: v for k, v in values.items() if k in settings}, values)
    start, shapes = own_start(definition, loss, values, data)
    return System(
        definition, loss, values, MappingProxyType(start), 0, MappingProxyType(shapes), data=data
    )
