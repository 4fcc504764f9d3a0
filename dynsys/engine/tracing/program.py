"""A traced graph as a list of primitive operations, which any arithmetic can evaluate."""

import functools
import hashlib
import itertools
import marshal
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from dynsys.engine.arithmetic.operations import DRAWS, Arithmetic
from dynsys.engine.arithmetic.tables import Table, named
from dynsys.engine.resources import without_collection
from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node, below
from dynsys.engine.tracing.layout import Inputs, Layout
from dynsys.engine.tracing.symbols import Symbolic, Symbols, node_of, symbols, wrapped

Instruction = tuple[str, int, int]


class Graph(NamedTuple):
    """A step's program as nodes, to inspect or to rewrite."""

    inputs: Inputs[Node]
    parameters: list[Node]
    outputs: list[Node]

    def recorded(self, outputs: Iterable[Symbolic], exact: bool) -> "Program":
        """A step on the same inputs and parameters, with other outputs."""
        return record(self.inputs.flat, self.parameters, outputs, exact)


@dataclass(frozen=True)
class Program:
    """Registers hold the inputs, the parameters, the constants, then each instruction's result."""

    inputs: int
    parameters: int
    constants: tuple[Fraction, ...]
    code: tuple[Instruction, ...]
    setup: int  # this many leading instructions do not depend on the inputs
    outputs: tuple[int, ...]
    exact: bool = True  # false if a constant was rounded on the way here
    tables: tuple[Table, ...] = ()  # those that it looks up, whose names are among its constants

    # Programs are the keys of caches, so these two are quick for any length.
    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._digest == other._digest

    @functools.cached_property
    def _digest(self) -> bytes:
        constants = [value.as_integer_ratio() for value in self.constants]
        fields = (self.inputs, self.parameters, constants, self.code, self.setup, self.outputs)
        # Version 2 writes equal values alike, whether or not they are one object.
        return hashlib.sha256(marshal.dumps((*fields, self.exact), 2)).digest()

    @property
    def first_result(self) -> int:
        return self.inputs + self.parameters + len(self.constants)

    @functools.cached_property
    def layout(self) -> Layout:
        """For a step whose states need no names."""
        return Layout.unnamed(self.inputs)

    @without_collection()
    def graph(
        self, values: Iterable[Fraction] | None = None, layout: Layout | None = None
    ) -> Graph:
        """A step on fresh nodes. With `values`, its parameters are written in as constants."""
        inputs = [expressions.leaf() for _ in range(self.inputs)]
        if values is None:
            parameters = [expressions.leaf() for _ in range(self.parameters)]
            outputs = self.bind(expressions.apply, parameters)(inputs)
        else:
            parameters = []
            outputs = self.at(expressions.apply, values)(inputs)
        return Graph((layout or self.layout).split(inputs), parameters, outputs)

    def prepared(self, arithmetic: Arithmetic, parameters: Iterable[Any]) -> list[Any]:
        """The registers that follow the inputs and do not depend on them."""
        fixed = [None] * self.inputs + list(parameters)
        fixed += [arithmetic("const", value, value) for value in self.constants]
        for name, a, b in self.code[: self.setup]:
            fixed.append(arithmetic(name, fixed[a], fixed[b]))
        return fixed[self.inputs :]

    def bind(self, arithmetic: Arithmetic, parameters: Iterable[Any]) -> Callable[..., list[Any]]:
        """The program as a function of its inputs. What does not depend on them is done once."""
        body = self.code[self.setup :]
        fixed = self.prepared(arithmetic, parameters)

        def evaluate(inputs: Iterable[Any]) -> list[Any]:
            registers = [*inputs, *fixed]
            for name, a, b in body:
                registers.append(arithmetic(name, registers[a], registers[b]))
            return [registers[index] for index in self.outputs]

        return evaluate

    def at(self, arithmetic: Arithmetic, values: Iterable[Fraction]) -> Callable[..., list[Any]]:
        """`bind`, for exact values of the parameters."""
        return self.bind(arithmetic, [arithmetic("const", value, value) for value in values])

    def __call__(self, inputs: Iterable[Symbolic], parameters: Iterable[Symbolic]) -> Symbols:
        """The outputs as symbols, to build a larger graph from."""
        return wrapped(self.bind(expressions.apply, map(node_of, parameters))(map(node_of, inputs)))

    @without_collection()
    def derive(
        self, build: Callable[[Symbols, Symbols], Iterable[Symbolic]], inputs: int | None = None
    ) -> "Program":
        """The program of `build(inputs, parameters)`, on the same parameters."""
        z = symbols(self.inputs if inputs is None else inputs)
        parameters = symbols(self.parameters)
        return record(z, parameters, build(z, parameters), self.exact)

    def sources(self) -> list[frozenset[int]]:
        """For each output, the inputs and parameters that it depends on, by register."""

        def union(name: str, a: frozenset[int], b: frozenset[int]) -> frozenset[int]:
            return frozenset() if name == "const" else a if a is b else a | b

        own = [frozenset({i}) for i in range(self.inputs + self.parameters)]
        return self.bind(union, own[self.inputs :])(own[: self.inputs])

    def downstream(self, registers: Iterable[int]) -> set[int]:
        """These registers, and every one that depends on any of them."""
        found = set(registers)
        for index, (_, a, b) in enumerate(self.code, self.first_result):
            if a in found or b in found:
                found.add(index)
        return found

    def upstream(self, registers: Iterable[int]) -> set[int]:
        """These registers, and every one that any of them depends on."""
        found = set(registers)
        for index, (_, a, b) in reversed(list(enumerate(self.code, self.first_result))):
            if index in found:
                found.update((a, b))
        return found

    @functools.cached_property
    def timed(self) -> bool:
        """Whether a step uses t."""
        return not self.downstream([self.layout.t]).isdisjoint(self.outputs)

    @functools.cached_property
    def draws(self) -> bool:
        """Whether it has any random number."""
        return any(name in DRAWS for name, _, _ in self.code)

    def to_data(self) -> dict[str, Any]:
        """Plain data for JSON; `from_data` reads it back. These keys are part of format 1."""
        return {
            "inputs": self.inputs,
            "parameters": self.parameters,
            "constants": [str(value) for value in self.constants],
            "code": self.code,
            "setup": self.setup,
            "outputs": self.outputs,
            "exact": self.exact,
        }

    @staticmethod
    def from_data(data: dict[str, Any]) -> "Program":
        if any(name == "entry" for name, _, _ in data["code"]):
            raise ValueError("no table is stored, so a stored program looks nothing up")
        return Program(
            data["inputs"],
            data["parameters"],
            tuple(map(Fraction, data["constants"])),
            tuple(map(tuple, data["code"])),
            data["setup"],
            tuple(data["outputs"]),
            data["exact"],
        )


@without_collection()
def record(
    inputs: Sequence[Symbolic],
    parameters: Sequence[Symbolic],
    outputs: Iterable[Symbolic],
    exact: bool = True,
) -> Program:
    """The program that computes symbolic `outputs` from symbols."""
    roots = list(map(node_of, outputs))
    graph = _Recording(len(inputs) + len(parameters))
    place = {node_of(entry): index for index, entry in enumerate([*inputs, *parameters])}
    for node in below(roots):
        if node.name == "const":
            place[node] = graph.constant(node.value)
        elif node not in place:
            place[node] = graph.operation(node.name, place[node.a], place[node.b])
    return graph.program(len(inputs), [place[root] for root in roots], exact)


class _Factor(NamedTuple):
    """±2^exponent."""

    sign: int
    exponent: int

    def times(self, other: "_Factor", power: int = 1) -> "_Factor":
        return _Factor(self.sign * other.sign, self.exponent + power * other.exponent)


_UNIT = _Factor(1, 0)


class _Recording:
    """Nodes, each made once. Powers of two are moved outward, which never changes a result."""

    def __init__(self, leaves: int) -> None:
        self.leaves = leaves
        self.nodes: list[tuple[str, int, int]] = [("leaf", i, i) for i in range(leaves)]
        self.known: dict[tuple[str, int, int], int] = {}
        # The nodes that are a power of two times another node, which is None for 1.
        self.scaled: dict[int, tuple[_Factor, int | None]] = {}

    def node(self, name: str, a: int, b: int) -> int:
        key = (name, b, a) if a > b and name in ("add", "mul") else (name, a, b)
        index = self.known.setdefault(key, len(self.nodes))
        if index == len(self.nodes):
            self.nodes.append(key)
        return index

    def constant(self, value: Any) -> int:
        numerator, denominator = value.as_integer_ratio()
        index = self.node("const", numerator, denominator)
        if numerator.bit_count() == denominator.bit_count() == 1:
            exponent = numerator.bit_length() - denominator.bit_length()
            self.scaled[index] = (_Factor(1 if numerator > 0 else -1, exponent), None)
        return index

    def times(self, factor: _Factor, core: int | None) -> int:
        if core is not None and factor == _UNIT:
            return core
        constant = self.constant(_value_of(factor))
        if core is None:
            return constant
        index = self.node("mul", constant, core)
        self.scaled[index] = (factor, core)
        return index

    def operation(self, name: str, a: int, b: int) -> int:
        if name == "add" and a == b:
            return self.operation("mul", self.constant(2), a)
        if a not in self.scaled and b not in self.scaled:
            return self.node(name, a, b)
        factor_a, core_a = self.scaled.get(a, (_UNIT, a))
        factor_b, core_b = self.scaled.get(b, (_UNIT, b))
        if name == "div" and core_b is None:
            return self.times(factor_a.times(factor_b, -1), core_a)
        if name == "mul" and (core_a is None or core_b is None):
            return self.times(factor_a.times(factor_b), core_b if core_a is None else core_a)
        if core_a is None or core_b is None:
            return self.node(name, a, b)
        if name == "mul":
            return self.times(factor_a.times(factor_b), self.node("mul", core_a, core_b))
        if name in ("add", "sub") and _UNIT not in (factor_a, factor_b):
            # A mean's 1/n then leaves a whole sum of products, which kernels take in one pass.
            rest = self.times(factor_a.times(factor_b, -1), core_a)
            if rest != core_b:
                return self.times(factor_b, self.node(name, rest, core_b))
        return self.node(name, a, b)

    def program(self, inputs: int, results: list[int], exact: bool) -> Program:
        nodes = self.nodes
        is_live = [False] * len(nodes)
        for index in results:
            is_live[index] = True
        for index in range(len(nodes) - 1, self.leaves - 1, -1):
            name, a, b = nodes[index]
            if is_live[index] and name != "const":
                is_live[a] = is_live[b] = True
        constants: list[int] = []
        setup: list[int] = []
        body: list[int] = []
        varying = set(range(inputs))
        for index in itertools.compress(range(self.leaves, len(nodes)), is_live[self.leaves :]):
            name, a, b = nodes[index]
            if name == "const":
                constants.append(index)
            elif a in varying or b in varying:
                varying.add(index)
                body.append(index)
            else:
                setup.append(index)
        order = [*range(self.leaves), *constants, *setup, *body]
        register = {index: position for position, index in enumerate(order)}
        code = [nodes[index] for index in setup + body]
        tables = {nodes[b][1] for name, _, b in code if name == "entry"}
        return Program(
            inputs,
            self.leaves - inputs,
            tuple(Fraction(*nodes[index][1:]) for index in constants),
            tuple([(name, register[a], register[b]) for name, a, b in code]),
            len(setup),
            tuple(register[index] for index in results),
            exact,
            tuple(map(named, tables)),
        )


@functools.lru_cache(maxsize=256)
def _value_of(factor: _Factor) -> Fraction:
    return factor.sign * Fraction(2) ** factor.exponent
