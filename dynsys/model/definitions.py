"""The decorators that turn a function into a map, an optimizer or a loss."""

import inspect
import textwrap
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Literal, Protocol, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from dynsys.model.data import read_data
from dynsys.model.errors import BadDefinition, InputError
from dynsys.model.values import ANYWHERE, Range, exact, exact_array, tidy, truth, typed, whole

Kind = Literal["map", "optimizer", "loss"]
Form = Literal["number", "array", "count", "switch", "setting", "data"]
Start = ArrayLike | Callable[..., ArrayLike]  # a value, or a function of parameters and states
Decorator = Callable[[Callable[..., Any]], "Definition"]
Divisor = TypeVar("Divisor")
REQUIRED = inspect.Parameter.empty

on_mark: ContextVar[Callable[[Any], Any]] = ContextVar("on_mark", default=lambda p: p)


def preconditioner(p: Divisor) -> Divisor:
    """Mark a rule's divisor as what the frozen map holds fixed, and return it unchanged.

    Args:
        p: The whole divisor: one number, or one for each coordinate.

    Examples:
        >>> @dynsys.optimizer(v=0.0)
        ... def scaled(grad, x, v, *, eta=0.1):
        ...     v = 0.9 * v + 0.1 * grad(x) ** 2
        ...     return x - eta * grad(x) / dynsys.preconditioner(np.sqrt(v) + 1e-8), v
        >>> dynsys.frozen_map(dynsys.system(scaled)).threshold
        20.0
    """
    return on_mark.get()(p)


@dataclass(frozen=True, eq=False)
class Shared:
    """The start of a buffer that is one number for all coordinates."""

    start: Start


def scalar(start: Start) -> Shared:
    """Declare a buffer that is one number for all coordinates, such as an estimated step size.

    Args:
        start: Where it starts: a number, or a function of the parameters and of x, which then
            follows them.

    Examples:
        >>> @dynsys.optimizer(total=dynsys.scalar(0))
        ... def adagrad_norm(grad, x, total, *, eta=1.0):
        ...     total = total + np.sum(grad(x) ** 2)
        ...     return x - eta * grad(x) / dynsys.preconditioner(np.sqrt(total)), total
        >>> system = dynsys.system(adagrad_norm, curvature=[3, 4])
        >>> dynsys.trajectory(system, steps=1).total.values.tolist()
        [0.0, 25.0]
    """
    return Shared(start)


@dataclass(frozen=True, eq=False)
class Variable:
    """A state or a parameter. Numbers and arrays are traced; the other forms shape the trace."""

    name: str
    default: Any
    range: Range = ANYWHERE
    form: Form = "number"
    made_from: tuple[str, ...] = ()  # the parameters and states that a start's function names
    is_set_by_first_step: bool = False  # so that its start counts only where t starts later
    follows: bool = False  # whether the start is made again when one of those changes

    def read(self, value: Any, *, is_list: bool = False) -> Any:
        """`value` in this variable's form, checked against its range."""
        if self.form == "setting":
            return tidy(value) if isinstance(value, str) else value
        if self.form == "data":
            return read_data(value)
        if self.form == "switch":
            return truth(value, self.name)
        if self.form == "array":
            value = exact_array(value, self.name, is_list=is_list)[()]
        else:
            value = (
                whole(value, self.name, None) if self.form == "count" else exact(value, self.name)
            )
        for entry in np.ravel(value):
            if abs(entry) > 1e300:
                raise InputError(f"{self.name} must be below 1e300 in size")
            if entry not in self.range:
                raise InputError(f"{self.name} must lie in {self.range}, not {typed(entry)}")
        return value


@dataclass(frozen=True, eq=False)
class GivenThreshold:
    """S* as a user gave it."""

    value: Fraction | Callable[..., Any]
    names: tuple[str, ...] = ()  # the parameters, and perhaps t, that a function takes

    @staticmethod
    def of(value: Any) -> "GivenThreshold":
        if not callable(value):
            return GivenThreshold(Variable("threshold", None, Range("(0, inf)")).read(value))
        try:
            arguments = inspect.signature(value).parameters.values()
        except ValueError:  # compiled code, whose arguments have no names
            arguments = inspect.signature(lambda *unnamed: None).parameters.values()
        if any(
            each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) for each in arguments
        ):
            raise InputError("threshold must be a number, or a function that names its parameters")
        return GivenThreshold(value, tuple(each.name for each in arguments))


class Origin(Protocol):
    """Another library's optimizer with its arguments, from which a definition is made."""

    @property
    def keywords(self) -> list[str]:
        """The names of its arguments."""

    def given(self, values: Mapping[str, Any]) -> "Origin":
        """With other values for some of them."""

    def definition(self, dimension: int | None) -> "Definition":
        """Its rule on this many coordinates; or, for a network, on any number."""


@dataclass(frozen=True, eq=False)
class Definition:
    """A user's function with its states and parameters. Calling it calls the function."""

    kind: Kind
    name: str
    function: Callable[..., Any] = field(repr=False)
    states: tuple[Variable, ...] = field(repr=False)
    parameters: Mapping[str, Variable] = field(repr=False)
    timed: bool = field(repr=False)  # whether the function takes the step's number, `t`
    source: str = field(repr=False)
    origin: Origin | None = field(default=None, repr=False)  # of an imported optimizer
    notes: tuple[str, ...] = field(default=(), repr=False)  # sentences that end every summary
    threshold: "GivenThreshold | None" = field(default=None, repr=False)
    data: Variable | None = field(default=None, repr=False)  # of a loss that is a mean over rows
    is_quiet: bool = field(default=False, repr=False)  # whether each draw is replaced by its mean

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def place(self) -> str:
        """Where the function stands, for messages."""
        return _place(self.function)


def discrete_map(**start: Start | Shared) -> Decorator:
    """Define a map `f(*states, **parameters)`, which returns the next states in order.

    Parameters follow a `*`. One that is named `t` receives the step's number, from 1.

    Args:
        **start: Where each state starts, which also fixes its shape: a number, an array, or a
            function of the parameters and the earlier states that it names.

    Examples:
        >>> @dynsys.discrete_map(x=1.0)
        ... def heron(x, *, a=2):
        ...     return (x + a / x) / 2
        >>> dynsys.trajectory(dynsys.system(heron), steps=3).x.values.round(4).tolist()
        [1.0, 1.5, 1.4167, 1.4142]
    """
    return lambda function: _define(
        "map", function, start, list(inspect.signature(function).parameters.values())
    )


@overload
def optimizer(function: Callable[..., Any], /, **buffers: Start | Shared) -> Definition: ...
@overload
def optimizer(function: None = None, /, **buffers: Start | Shared) -> Decorator: ...
def optimizer(
    function: Callable[..., Any] | None = None, /, **buffers: Start | Shared
) -> Definition | Decorator:
    """Define a rule `f(grad, x, *buffers, **parameters)`, which returns the next x and buffers.

    x and each buffer have one entry for each coordinate, unless the buffer is a `scalar`. `grad`
    gives the loss's gradient at any point, and `grad.value` the loss itself. Parameters follow a
    `*`. One that is named `t` receives the step's number, from 1.

    Args:
        function: The rule, where the decorator is used without brackets.
        **buffers: Where each buffer starts: a value, or a function of the parameters and the
            earlier states that it names, as in `z=lambda x: x`. Unless a buffer has that name,
            `threshold` gives S* by hand, as `System.with_threshold` does.

    Examples:
        >>> @dynsys.optimizer(m=0.0)
        ... def momentum(grad, x, m, *, eta=0.1, beta=0.5):
        ...     m = beta * m + grad(x)
        ...     return x - eta * m, m
        >>> dynsys.frozen_map(dynsys.system(momentum)).threshold
        30.0
    """
    if function is None:
        return lambda function: optimizer(function, **buffers)
    arguments = list(inspect.signature(function).parameters.values())
    if len(arguments) < 2 or arguments[1].kind is inspect.Parameter.KEYWORD_ONLY:
        raise BadDefinition(f"{_place(function)}: an optimizer's arguments begin with (grad, x)")
    is_state = any(
        each.name == "threshold" and each.kind != each.KEYWORD_ONLY for each in arguments
    )
    threshold = None if is_state else buffers.pop("threshold", None)
    made = _define("optimizer", function, {arguments[1].name: None} | buffers, arguments[1:])
    return made if threshold is None else replace(made, threshold=GivenThreshold.of(threshold))


@overload
def loss(function: Callable[..., Any], /, *, x0: Start = 1.0, data: Any = None) -> Definition: ...
@overload
def loss(function: None = None, /, *, x0: Start = 1.0, data: Any = None) -> Decorator: ...
def loss(
    function: Callable[..., Any] | None = None, /, *, x0: Start = 1.0, data: Any = None
) -> Definition | Decorator:
    """Define a loss `f(x, **parameters)` on a vector x. Its derivatives are found for you.

    Args:
        function: The loss, where the decorator is used without brackets.
        x0: Where x starts, which fixes the dimension. It may be a function, which receives the
            parameters that it names, and `data` if it names that.
        data: Makes the loss the mean of `f(x, row, **parameters)` over these rows: a list or an
            array, or a tuple of those, whose rows then come as tuples. It may be a function of
            the parameters that it names. A system can be given other `data`, and a `batch_size`.

    Examples:
        >>> @dynsys.loss(x0=[1.0, 1.0])
        ... def valley(x, *, steep=4):
        ...     return (x[0] ** 2 + steep * x[1] ** 2) / 2
        >>> dynsys.jacobian(dynsys.system("gd", loss=valley, eta=0.125), [1, 1]).tolist()
        [[0.875, 0.0], [0.0, 0.5]]
    """
    if function is None:
        return lambda function: loss(function, x0=x0, data=data)
    arguments = list(inspect.signature(function).parameters.values())
    start = {arguments[0].name if arguments else "x": x0}
    if data is None:
        return _define("loss", function, start, arguments)
    keywords = [each.name for each in arguments if each.kind is each.KEYWORD_ONLY]
    if len(arguments) - len(keywords) != 2 or "data" in keywords:
        raise BadDefinition(
            f"{_place(function)}: a loss with data takes (x, row), and then its parameters after "
            "a `*`, none of them named data"
        )
    row = arguments.pop(1).replace(name="data", annotation=REQUIRED)
    data = data if callable(data) else read_data(data)
    rows = _state(function, row, data, [], keywords)
    made = _define("loss", function, start, arguments, further=["data"])
    return replace(made, data=replace(rows, form="data"))


def _define(
    kind: Kind,
    function: Callable[..., Any],
    start: dict,
    arguments: Sequence[inspect.Parameter],
    further: Collection[str] = (),
) -> Definition:
    """`arguments` are the states and the parameters. A start may also name one of `further`."""
    if any(
        argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD) for argument in arguments
    ):
        raise BadDefinition(
            f"{_place(function)}: name every state and parameter; no *args or **kwargs"
        )
    states = [argument for argument in arguments if argument.kind is not argument.KEYWORD_ONLY]
    keywords = {argument.name: argument for argument in arguments if argument not in states}
    if not states or {state.name for state in states} != set(start):
        raise BadDefinition(
            f"{_place(function)}: the function's states are ({', '.join(s.name for s in states)}) "
            f"but the decorator starts ({', '.join(start)}); start each state in the decorator, "
            "and put parameters after a `*`"
        )
    timed = kind != "loss" and keywords.pop("t", None) is not None
    known = [*keywords, *further]
    variables: list[Variable] = []
    for state in states:
        variables.append(_state(function, state, start[state.name], variables, known))
    try:
        source = textwrap.dedent(inspect.getsource(function))
    except OSError:  # typed at a prompt
        source = ""
    return Definition(
        kind,
        function.__name__,
        function,
        tuple(variables),
        {name: _parameter(function, argument) for name, argument in keywords.items()},
        timed,
        source,
    )


def _state(
    function: Callable[..., Any],
    argument: inspect.Parameter,
    start: Start | Shared,
    earlier: Sequence[Variable],
    parameters: Collection[str],
) -> Variable:
    is_shared = isinstance(start, Shared)
    default = start.start if isinstance(start, Shared) else start
    allowed = _declared(function, argument)[1]
    state = Variable(argument.name, default, allowed, "number" if is_shared else "array")
    if not callable(default):
        return state
    states = [each.name for each in earlier]
    known = [*states, *parameters]
    try:
        wanted = inspect.signature(default).parameters.values()
    except ValueError:  # compiled code, whose arguments have no names
        wanted = inspect.signature(lambda *unnamed: None).parameters.values()
    for each in wanted:
        is_named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        if not (is_named and (each.name in known or each.default is not REQUIRED)):
            takes = repr(each.name) if is_named else "arguments that have no names"
            raise BadDefinition(
                f"{_place(function)}: the start of {state.name} takes {takes}; write it as a "
                f"lambda of parameters and earlier states ({', '.join(known) or 'there are none'})"
            )
    names = tuple(each.name for each in wanted if each.name in known)
    return replace(state, made_from=names, follows=is_shared or not set(states).isdisjoint(names))


def _parameter(function: Callable[..., Any], argument: inspect.Parameter) -> Variable:
    hint, allowed = _declared(function, argument)
    default = argument.default
    form: Form = "number"
    if hint is bool or isinstance(default, bool):
        form = "switch"
    elif hint is int:
        form = "count"
    elif hint == ArrayLike or isinstance(default, list | tuple | np.ndarray) or default is None:
        form = "array"
    elif default is not REQUIRED:
        try:
            exact(default)
        except InputError:
            form = "setting"
    return Variable(argument.name, default, allowed, form)


def _declared(function: Callable[..., Any], argument: inspect.Parameter) -> tuple[Any, Range]:
    """An argument's type and range, from its annotation."""
    hint = argument.annotation
    if isinstance(hint, str):
        hint = typing.get_type_hints(function, include_extras=True)[argument.name]
    if typing.get_origin(hint) is not typing.Annotated:
        return hint, ANYWHERE
    return hint.__origin__, next((m for m in hint.__metadata__ if isinstance(m, Range)), ANYWHERE)


def _place(function: Callable[..., Any]) -> str:
    code = function.__code__
    filename = code.co_filename.replace("\\", "/").rpartition("/")[2]
    return f"{filename}, line {code.co_firstlineno} (`{function.__name__}`)"
