"""A traced graph as a list of primitive operations, which any arithmetic can evaluate."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.engine.arithmetic.operations import OPERATIONS, Arithmetic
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

    def __hash__(self) -> int:
        """Quick for any length, since programs are the keys of caches."""
        return hash((self.inputs, self.parameters, len(self.code), self.outputs))

    @property
    def first_result(self) -> int:
        return self.inputs + self.parameters + len(self.constants)

    @functools.cached_property
    def layout(self) -> Layout:
        """For a step whose states need no names."""
        return Layout.unnamed(self.inputs)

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

    @functools.cached_property
    def timed(self) -> bool:
        """Whether a step uses t."""
        return not self.downstream([self.layout.t]).isdisjoint(self.outputs)

    @functools.cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray]:
        """The code and the outputs as arrays, for the interpreter."""
        index = {name: i for i, name in enumerate(OPERATIONS)}
        code = np.array([(index[name], a, b) for name, a, b in self.code], np.uint32)
        return code.reshape(-1, 3), np.array(self.outputs, np.uint32)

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
        return Program(
            data["inputs"],
            data["parameters"],
            tuple(map(Fraction, data["constants"])),
            tuple(map(tuple, data["code"])),
            data["setup"],
            tuple(data["outputs"]),
            data["exact"],
        )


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


class _Recording:
    """Nodes, each made once. Powers of two are gathered, which never changes a result."""

    def __init__(self, leaves: int) -> None:
        self.leaves = leaves
        self.nodes: list[tuple[str, Any, Any]] = [("leaf", i, i) for i in range(leaves)]
        self.known: dict[tuple[str, Any, Any], int] = {}

    def node(self, name: str, a: Any, b: Any) -> int:
        if name in ("add", "mul") and a > b:
            a, b = b, a
        if (name, a, b) not in self.known:
            self.known[name, a, b] = len(self.nodes)
            self.nodes.append((name, a, b))
        return self.known[name, a, b]

    def constant(self, value: Any) -> int:
        return self.node("const", Fraction(value), None)

    def power_of_two(self, index: int) -> Fraction | None:
        name, value, _ = self.nodes[index]
        is_power = name == "const" and (value.numerator * value.denominator).bit_count() == 1
        return value if is_power else None

    def split(self, index: int) -> tuple[Fraction | int, int | None]:
        """A node as a power of two times another node, which is None for 1."""
        name, a, b = self.nodes[index]
        if factor := self.power_of_two(index):
            return factor, None
        if name == "mul":
            for one, other in ((a, b), (b, a)):
                if factor := self.power_of_two(one):
                    return factor, other
        return 1, index

    def multiply(self, a: int, b: int) -> int:
        (factor_a, core_a) = self.split(a)
        (factor_b, core_b) = self.split(b)
        cores = [core for core in (core_a, core_b) if core is not None]
        factor = factor_a * factor_b
        if not cores:
            return self.constant(factor)
        core = self.node("mul", *cores) if len(cores) == 2 else cores[0]
        return core if factor == 1 else self.node("mul", self.constant(factor), core)

    def operation(self, name: str, a: int, b: int) -> int:
        if name == "div" and (divisor := self.power_of_two(b)):
            return self.multiply(a, self.constant(1 / divisor))
        if name == "add" and a == b:
            return self.multiply(self.constant(2), a)
        return self.multiply(a, b) if name == "mul" else self.node(name, a, b)

    def program(self, inputs: int, results: list[int], exact: bool) -> Program:
        live = set(results)
        for index in range(len(self.nodes) - 1, self.leaves - 1, -1):
            if index in live and self.nodes[index][0] != "const":
                live.update(self.nodes[index][1:])
        constants: list[int] = []
        setup: list[int] = []
        body: list[int] = []
        varying = set(range(inputs))
        for index in sorted(live - set(range(self.leaves))):
            name, a, b = self.nodes[index]
            if name == "const":
                constants.append(index)
            elif a in varying or b in varying:
                varying.add(index)
                body.append(index)
            else:
                setup.append(index)
        order = [*range(self.leaves), *constants, *setup, *body]
        register = {index: position for position, index in enumerate(order)}
        code = [self.nodes[index] for index in setup + body]
        return Program(
            inputs,
            self.leaves - inputs,
            tuple(self.nodes[index][1] for index in constants),
            tuple((name, register[a], register[b]) for name, a, b in code),
            len(setup),
            tuple(register[index] for index in results),
            exact,
        )
