"""A step at Arb's working precision, as Python source.

Python's own operators are three times as fast as a call for each instruction. Where a value is
known to be a ball, and not a rational, the choice between the two is made here and not at each
step.
"""

import functools
from collections.abc import Callable, Iterable
from fractions import Fraction
from types import CodeType
from typing import Any

from flint import arb

from dynsys.engine.arithmetic.balls import rational
from dynsys.engine.arithmetic.many_digits import PRECISE, Number, precisely
from dynsys.engine.arithmetic.operations import ELEMENTARY
from dynsys.engine.tracing.program import Program

Step = Callable[..., list[Number]]
_OF_ANY = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "neg": "-{0}"}
_OF_A_BALL = {"div": "{0} / {1}", "abs": "abs({0})"} | {
    name: f"{{0}}.{name}()" for name in ("sqrt", *ELEMENTARY - {"pow"})
}


def precise_step(program: Program, values: Iterable[Fraction], balls: frozenset[int]) -> Step:
    """A function of (state..., t), for states of which at least those at `balls` are balls."""
    names: dict[str, Any] = {f"{name}_": function for name, function in PRECISE.items()}
    for k, value in enumerate(program.prepared(precisely, map(rational, values)), program.inputs):
        names[f"r{k}"] = value
        names[f"ball{k}"] = arb(value)
    exec(_written_out(program, balls), names)
    return names["step"]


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
            is_ball = a in found and (name in _OF_A_BALL or name == "pow")
        if is_ball or (name in ("min", "max") and a in found and b in found):
            found.add(k)
    return found


@functools.lru_cache(maxsize=16)
def _written_out(program: Program, entries: frozenset[int]) -> CodeType:
    balls = _balls(program, entries)
    first = program.first_result + program.setup
    state = ", ".join(f"r{k}" for k in range(program.layout.size))
    lines = [f"def step({state}, r{program.layout.t}):"]
    needed = program.upstream(program.outputs)
    for k, (name, a, b) in enumerate(program.code[program.setup :], first):
        if k not in needed:
            continue
        operands = [
            f"ball{j}" if k in balls and program.inputs <= j < first else f"r{j}" for j in (a, b)
        ]
        careful = f"{name}_(r{a}, r{b})"
        if name in _OF_ANY:
            lines.append(f"r{k} = {_OF_ANY[name].format(*operands)}")
        elif name in _OF_A_BALL and k in balls:
            lines.append(f"r{k} = {_OF_A_BALL[name].format(*operands)}")
            lines.append(f"if not r{k}.is_finite(): r{k} = {careful}")
        else:
            lines.append(f"r{k} = {careful}")
    lines.append(f"return [{', '.join(f'r{k}' for k in program.outputs)}]")
    return compile("\n    ".join(lines), "<generated>", "exec")
