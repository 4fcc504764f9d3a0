"""Tensors of terms, and the mode under which all of PyTorch's functions make them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.branches import decide
from dynsys.bridges.importing.refusals import RANDOM, Untraceable
from dynsys.bridges.importing.terms import Term
from dynsys.bridges.importing.torch_numbers import Number, as_number, is_traced, known_value
from dynsys.bridges.importing.torch_operations import ALIASES, MOVES, OPERATIONS

# Answered by the tensor of zeros that each traced one also is.
_QUESTIONS = frozenset(
    """
    shape size dim ndim ndimension numel nelement len dtype device layout type stride is_leaf
    grad_fn element_size itemsize data_ptr untyped_storage get_device hash repr format retains_grad
    names result_type
    """.split()  # noqa: SIM905
)
_CONVERSIONS = {
    "double": torch.float64, "float": torch.float32, "half": torch.float16, "long": torch.int64,
    "bfloat16": torch.bfloat16, "int": torch.int32, "bool": torch.bool,
}  # fmt: skip
_RANDOM = re.compile("rand|^normal|^uniform|bernoulli|multinomial|poisson|dropout|exponential")
_IN_PLACE = re.compile(r"__i(add|sub|mul|truediv|div|pow|floordiv|mod|and|or|xor)__|(\w*[^_])_")
_AS_OLD_CODE_WRITES = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


@dataclass(eq=False)
class Storage:
    """What some tensors share."""

    history: list[Term]

    @property
    def term(self) -> Term:
        return self.history[-1]


class Traced(torch.Tensor):
    """Its `positions` are a real tensor, so views are PyTorch's own."""

    shared: Storage
    positions: torch.Tensor
    grad: "Traced | None" = None

    @staticmethod
    def of(term: Term) -> "Traced":
        with torch._C.DisableTorchFunction():
            return Traced.viewing(Storage([term]), torch.arange(term.size).reshape(term.shape))

    @staticmethod
    def viewing(storage: Storage, positions: torch.Tensor) -> "Traced":
        zeros = torch.zeros(positions.shape, dtype=bool if storage.term.is_mask else float)
        made = torch.Tensor._make_subclass(Traced, zeros)
        made.shared = storage
        made.positions = positions
        return made

    @property
    def term(self) -> Term:
        with torch._C.DisableTorchFunction():
            return terms.taken([self.shared.term], self.positions.numpy())

    def assign(self, term: Term) -> None:
        """Write to this view, as an operation in place does."""
        old = self.shared.term
        with torch._C.DisableTorchFunction():
            own = self.positions.numpy()
        new = terms.broadcast(terms.mask(term) if old.is_mask else terms.number(term), own.shape)
        chosen, written = terms.positions(old, new)
        chosen = chosen.ravel()
        chosen[own] = written
        self.shared.history.append(terms.taken([old, new], chosen.reshape(old.shape)))

    def become(self, other: "Traced") -> None:
        self.shared = other.shared
        self.positions = other.positions
        torch.Tensor.data.__set__(self, other)

    def __deepcopy__(self, memo: object) -> "Traced":
        return Traced.of(self.term)


class Tracing(TorchFunctionMode):
    rounds = False  # whether anything was made float32

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        options = dict(kwargs or {})
        if not args and name != "where":
            args = [options.pop(first) for first in ("input", "tensor") if first in options]
        with torch._C.DisableTorchFunction():
            if name in ("__get__", "__set__"):
                return self._attribute(function, *args)
            return self._call(function, name, list(args), options)

    def _attribute(self, function: Any, tensor: Any, *new: Any) -> Any:
        name = function.__self__.__name__
        if not isinstance(tensor, Traced) or name == "requires_grad":
            return function(tensor, *new)
        if new and name == "data":
            return tensor.become(_traced(new[0]))
        if name in MOVES:
            return _moved(function, [tensor], {})
        if name in _QUESTIONS or name.startswith(("is_", "_")):
            return function(tensor, *new)
        raise Untraceable(f"a tensor's `{name}` cannot be traced")

    def _call(self, function: Any, name: str, args: list[Any], options: dict[str, Any]) -> Any:
        if _RANDOM.search(name) and name != "normalize":
            raise Untraceable(f"torch.{name} {RANDOM}")
        if name.startswith("_foreach_"):
            return self._for_each(name.removeprefix("_foreach_"), args, options)
        if name in ("__bool__", "__float__", "__int__", "__index__", "__setitem__", "__iter__"):
            return self._special(name, *args)
        in_place = _IN_PLACE.fullmatch(name)
        bare = (in_place[1] or in_place[2]) if in_place else name.strip("_")
        bare = ALIASES.get(bare, bare)
        is_question = bare in _QUESTIONS and not (bare == "type" and (args[1:] or options))
        if is_question or bare.startswith("is_") or bare == "requires_grad":
            return function(*args, **options)
        if bare in MOVES:
            return _moved(function, args, options, is_in_place=bool(in_place))
        target = args[0] if in_place else options.pop("out", None)
        result = self._computed(function, bare, args, options)
        if target is None:
            return result
        if not isinstance(target, Traced):
            raise Untraceable(f"{name} changes a tensor that the optimizer did not make")
        target.assign(result.term)
        return target

    def _computed(self, function: Any, name: str, args: list[Any], options: dict[str, Any]) -> Any:
        if name in ("item", "tolist"):
            return _as_python(_traced(args[0]).term, is_single=name == "item")
        if name in ("equal", "allclose"):
            each = OPERATIONS["eq" if name == "equal" else "isclose"]
            return as_number(
                OPERATIONS["all"](each(*tree_map(_term, args), **tree_map(_term, options)))
            )
        if name in ("to", "type", "type_as", *_CONVERSIONS):
            return self._converted(_traced(args[0]), _dtype_among(name, args[1:], options))
        if name in ("tensor", "as_tensor", "scalar_tensor", "new_tensor"):
            data = args[-1] if args else options["data"]
            made = Traced.of(_stacked(data)) if name != "as_tensor" else _traced(data)
            return self._converted(made, options.get("dtype"))
        if name not in OPERATIONS:
            return self._on_constants(function, name, args, options)
        if function is torch._C.TensorBase.where:
            args[:2] = args[1::-1]
        if name in _AS_OLD_CODE_WRITES and len(args) == (3 if name in ("add", "sub") else 4):
            is_first = not isinstance(args[1], torch.Tensor) or name in ("add", "sub")
            options[_AS_OLD_CODE_WRITES[name]] = args.pop(1 if is_first else -1)
        operands, keywords = tree_map(_term, (args, options), is_leaf=_is_size)
        try:
            result = OPERATIONS[name](*operands, **keywords)
        except TypeError as error:
            raise Untraceable(f"torch.{name} cannot be traced with these arguments") from error
        return self._converted(Traced.of(result), options.get("dtype"))

    def _special(self, name: str, tensor: Any, *rest: Any) -> Any:
        tensor = _traced(tensor)
        if name == "__bool__":
            return decide(tensor.term)
        if name == "__iter__":
            return iter(_moved(torch.unbind, [tensor], {}))
        if name != "__setitem__":
            return getattr(Number(terms.reshaped(tensor.term, ())), name)()
        index, value = rest
        if isinstance(index, Traced) and index.term.is_mask and _traced(value).term.size == 1:
            return tensor.assign(terms.where(index.term, _traced(value).term, tensor.term))
        chosen = tensor.positions[tree_map(_known, index)]
        return Traced.viewing(tensor.shared, chosen).assign(_traced(value).term)

    def _for_each(self, name: str, args: list[Any], options: dict[str, Any]) -> list[Any]:
        count = len(next(arg for arg in args if isinstance(arg, list | tuple)))
        options = {"value" if key == "scalars" else key: value for key, value in options.items()}

        def entry(arg: Any, k: int) -> Any:
            return arg[k] if isinstance(arg, list | tuple) else arg

        return [
            self._call(
                None,
                name,
                [entry(arg, k) for arg in args],
                {key: entry(value, k) for key, value in options.items()},
            )
            for k in range(count)
        ]

    def _converted(self, tensor: Traced, dtype: Any) -> Traced:
        term = tensor.term
        if dtype in (torch.float16, torch.bfloat16):
            raise Untraceable(f"rounding to {dtype} cannot be traced")
        if dtype is None:
            return tensor
        if dtype in (torch.bool, bool):
            return Traced.of(terms.mask(term))
        self.rounds |= dtype == torch.float32
        if term.is_mask:
            return Traced.of(terms.number(term))
        is_whole = not (
            dtype.is_floating_point if isinstance(dtype, torch.dtype) else issubclass(dtype, float)
        )
        return Traced.of(terms.apply("trunc", term)) if is_whole else tensor

    def _on_constants(self, function: Any, name: str, args: list[Any], options: dict) -> Any:
        """Any other function is PyTorch's own, as long as nothing that it reads is unknown."""
        unknown = [each for each in tree_leaves((args, options)) if not _is_fixed(each)]
        if unknown or function is None:
            raise Untraceable(f"torch.{name.replace('linalg_', 'linalg.')} cannot be traced")
        known, keywords = tree_map(_known, (args, options), is_leaf=_is_size)
        found = function(*known, **keywords)
        if isinstance(found, torch.Tensor) and found.is_floating_point():
            return self._converted(_traced(found), found.dtype)
        return _traced(found) if name in ("zeros", "ones") else found


def _is_size(value: object) -> bool:
    return isinstance(value, torch.Size)


def _is_fixed(value: Any) -> bool:
    return not (isinstance(value, Traced) or is_traced(value)) or value.term.is_fixed


def _term(value: Any) -> Any:
    """Tensors and traced numbers as terms, and anything else as it is."""
    if isinstance(value, Traced) or is_traced(value):
        return value.term
    return terms.term(value.detach().numpy()) if isinstance(value, torch.Tensor) else value


def _traced(value: Any) -> Traced:
    return value if isinstance(value, Traced) else Traced.of(_stacked(value))


def _stacked(data: Any) -> Term:
    if not isinstance(data, list | tuple) or not data:
        return terms.term(_term(data))
    return terms.moved(lambda *rows: np.stack(rows), *map(_stacked, data))


def _known(value: Any) -> Any:
    """A real tensor or a number, for an argument that PyTorch itself must read."""
    if is_traced(value):
        found = float(value)
        return int(found) if found.is_integer() else found
    if isinstance(value, Traced):
        return torch.tensor(known_value(value.term, "an index or a mask that selects entries"))
    return value


def _as_python(term: Term, is_single: bool) -> Any:
    if is_single or not term.shape:
        return as_number(terms.reshaped(term, ()))
    return [_as_python(terms.taken([term], row), False) for row in terms.positions(term)[0]]


def _dtype_among(name: str, args: list[Any], options: dict[str, Any]) -> Any:
    given = [getattr(each, "dtype", each) for each in [*args, *options.values()]]
    return _CONVERSIONS.get(name) or next((d for d in given if isinstance(d, torch.dtype)), None)


def _moved(
    function: Callable[..., Any],
    args: list[Any],
    options: dict[str, Any],
    is_in_place: bool = False,
) -> Any:
    first, *rest = args
    is_model = function.__name__.endswith("_as")  # the second tensor only lends its shape
    rest, options = (
        (rest, options) if is_model else tree_map(_known, (rest, options), is_leaf=_is_size)
    )
    if isinstance(first, list | tuple):
        sources = [_traced(each).term for each in first]
        chosen = function(list(map(torch.tensor, terms.positions(*sources))), *rest, **options)
        return Traced.of(terms.taken(sources, chosen.numpy()))
    tensor = _traced(first)
    own = tensor.positions.view(tensor.positions.shape)

    def result(positions: torch.Tensor) -> Traced:
        view = Traced.viewing(tensor.shared, positions)
        is_view = positions.untyped_storage().data_ptr() == own.untyped_storage().data_ptr()
        return view if is_view else Traced.of(view.term)

    found = tree_map(result, function(own, *rest, **options))
    if is_in_place:
        tensor.become(found)
    return tensor if is_in_place else found
