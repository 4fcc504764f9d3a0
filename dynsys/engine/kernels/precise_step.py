"""A step at Arb's working precision, as Python source.

Python's own operators are three times as fast as a call for each instruction. Where a value is
known to be a ball, and not a rational, the choice between the two is made here and not at each
step. A matrix times a vector is one call, which is three times as fast again.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from types import CodeType
from typing import Any, NamedTuple

from flint import arb, arb_mat

from dynsys.engine.arithmetic.balls import ZERO, rational
from dynsys.engine.arithmetic.many_digits import PRECISE, Number, precisely
from dynsys.engine.arithmetic.operations import ELEMENTARY
from dynsys.engine.kernels.matrix_products import Product, matrix_products
from dynsys.engine.tracing.program import Program

Step = Callable[..., list[Number]]
_OF_ANY = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}"}
_OF_A_BALL = {"div": "{0} / {1}", "abs": "abs({0})", "pow": "{0} ** {1}"} | {
    name: f"{{0}}.{name}()" for name in ("sqrt", *ELEMENTARY - {"pow"})
}


def precise_step(program: Program, values: Iterable[Fraction], balls: frozenset[int]) -> Step:
    """A function of (state..., t), for states of which at least those at `balls` are balls."""
    names: dict[str, Any] = {f"{name}_": function for name, function in PRECISE.items()}
    names["arb_mat"] = arb_mat
    for k, value in enumerate(program.prepared(precisely, map(rational, values)), program.inputs):
        names[f"r{k}"] = value
        names[f"ball{k}"] = arb(value)
    code, products = _written_out(program, balls)
    for number, product in enumerate(products):
        names[f"matrix{number}"] = _matrix(product, names)
    exec(code, names)
    return names["step"]


def _matrix(product: Product, names: dict[str, Any]) -> arb_mat:
    rows = []
    for terms in product.sums.values():
        row = dict.fromkeys(product.vector, ZERO)
        for sign, factors, register in terms:
            if register in row:
                row[register] += math.prod((names[f"ball{k}"] for k in factors), start=sign)
        rows.append(list(row.values()))
    return arb_mat(rows)


def lasting_balls(program: Program, entries: Iterable[int]) -> frozenset[int]:
    """Of entries that are balls now, some that will be at every later step."""
    found = frozenset(entries)
    while True:
        balls = _balls(program, found)
        kept = frozenset(entry for entry in found if program.outputs[entry] in balls)
        if kept == found:
            return found
        found = kept


def _balls(program: Program, entries: frozenset[int]) -> set[int]:
    """The registers that are balls if those entries are."""
    found = set(entries)
    constants = enumerate(program.constants, program.inputs + program.parameters)
    nonzero = {k for k, value in constants if value}
    for k, (name, a, b) in enumerate(program.code, program.first_result):
        if name in _OF_ANY or (name == "div" and a in nonzero):
            is_ball = a in found or b in found
        else:
            is_ball = a in found and name in _OF_A_BALL
        if is_ball or (name in ("min", "max") and a in found and b in found):
            found.add(k)
    return found


class _Source(NamedTuple):
    code: CodeType
    products: list[Product]  # whose matrices it names


@functools.lru_cache(maxsize=16)
def _written_out(program: Program, entries: frozenset[int]) -> _Source:
    writer = _Writer(program, _balls(program, entries))
    state = ", ".join(f"r{k}" for k in range(program.layout.size))
    results = ", ".join(f"r{k}" for k in program.outputs)
    lines = [f"def step({state}, r{program.layout.t}):", *writer.lines(), f"return [{results}]"]
    return _Source(compile("\n    ".join(lines), "<generated>", "exec"), writer.products)


class _Writer:
    """Register k is `rk`. One that is the same at every step is also `ballk`, as a ball."""

    def __init__(self, program: Program, balls: set[int]) -> None:
        self.program = program
        self.balls = balls
        self.first = program.first_result + program.setup
        self.code = dict(enumerate(program.code[program.setup :], self.first))
        self.products = matrix_products(program, balls)
        self.places = {
            k: (number, row)
            for number, product in enumerate(self.products)
            for row, k in enumerate(product.sums)
        }

    def lines(self) -> Iterator[str]:
        needed = set(self.program.outputs)
        for k, (_, a, b) in reversed(self.code.items()):
            if k in needed and k in self.places:
                needed.update(term.register for term in self.products[self.places[k][0]].sums[k])
            elif k in needed:
                needed.update((a, b))
        multiplied = set()
        for k in filter(needed.__contains__, self.code):
            if k not in self.places:
                yield from self._instruction(k)
                continue
            number, row = self.places[k]
            vector, sums = self.products[number]
            if number not in multiplied:
                multiplied.add(number)
                column = f"arb_mat({len(vector)}, 1, [{', '.join(f'r{j}' for j in vector)}])"
                yield f"product{number} = (matrix{number} * {column}).entries()"
            yield f"r{k} = product{number}[{row}]"
            for sign, factors, register in sums[k]:
                if register not in vector:
                    term = " * ".join(map(self._as_ball, (*factors, register)))
                    yield f"r{k} = r{k} {'+' if sign > 0 else '-'} {term}"

    def _as_ball(self, k: int) -> str:
        return f"ball{k}" if self.program.inputs <= k < self.first else f"r{k}"

    def _instruction(self, k: int) -> Iterator[str]:
        name, a, b = self.code[k]
        operands = [self._as_ball(j) if k in self.balls else f"r{j}" for j in (a, b)]
        careful = f"{name}_(r{a}, r{b})"
        if name in _OF_ANY:
            yield f"r{k} = {_OF_ANY[name].format(*operands)}"
        elif name in _OF_A_BALL and k in self.balls:
            yield f"r{k} = {_OF_A_BALL[name].format(*operands)}"
            yield f"if not r{k}.is_finite(): r{k} = {careful}"
        else:
            yield f"r{k} = {careful}"
