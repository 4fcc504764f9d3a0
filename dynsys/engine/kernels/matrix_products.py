"""The sums in a program that together multiply a fixed matrix by a vector, as data do."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from dynsys.engine.tracing.program import Program

SHORTEST_SIDE = 4


class Term(NamedTuple):
    """±(the product of `factors`, which are the same at every step) × `register`."""

    sign: int
    factors: tuple[int, ...]
    register: int


class Product(NamedTuple):
    """Each of `sums` is its row's terms in the `vector`, and a few others."""

    vector: tuple[int, ...]
    sums: dict[int, list[Term]]


def matrix_products(program: Program, eligible: Collection[int]) -> list[Product]:
    """Those whose vectors hold only `eligible` registers."""
    sums = _sums(program)
    read = {
        k: {term.register for term in terms if term.register in eligible}
        for k, terms in sums.items()
    }
    readers = defaultdict[int, list[int]](list)
    for k, registers in read.items():
        for register in registers:
            readers[register].append(k)
    waiting = {k for k in sums if len(read[k]) >= SHORTEST_SIDE}
    products = []
    for leader in sums:
        if leader not in waiting:
            continue
        overlaps = Counter(k for register in read[leader] for k in readers[register])
        alike = {k for k, count in overlaps.items() if 2 * count > len(read[leader])} & waiting
        waiting -= alike
        vector = {j for j in read[leader] if 2 * len(alike.intersection(readers[j])) > len(alike)}
        rows = {k: sums[k] for k in sorted(alike) if vector <= read[k]}
        if min(len(vector), len(rows)) >= SHORTEST_SIDE:
            products.append(Product(tuple(sorted(vector)), rows))
    return products


def _sums(program: Program) -> dict[int, list[Term]]:
    """The terms of each sum that is not just a part of a longer one."""
    first = program.first_result + program.setup
    code = dict(enumerate(program.code[program.setup :], first))
    uses = Counter(k for _, a, b in code.values() for k in (a, b))
    uses.update(program.outputs)
    fixed = range(program.inputs, first)
    parts = set[int]()
    sums = {}
    for root in reversed(code):
        if root in parts or code[root][0] not in ("add", "sub"):
            continue
        sums[root] = terms = list[Term]()
        waiting = [Term(1, (), root)]
        while waiting:
            sign, factors, k = term = waiting.pop()
            name, a, b = code.get(k, ("", k, k))
            if name in ("add", "sub") and (k == root or uses[k] == 1):
                parts.add(k)
                waiting += (
                    Term(sign if name == "add" else -sign, factors, b),
                    Term(sign, factors, a),
                )
            elif name == "mul" and (a in fixed or b in fixed):
                factor, other = (a, b) if a in fixed else (b, a)
                # A product that others read too keeps the sum below it.
                is_whole = uses[k] > 1 and code.get(other, ("",))[0] in ("add", "sub")
                (terms if is_whole else waiting).append(Term(sign, (*factors, factor), other))
            elif name == "neg" and (uses[k] == 1 or a not in code):
                waiting.append(Term(-sign, factors, a))
            else:
                terms.append(term)
    return sums
