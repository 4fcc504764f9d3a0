"""Source text for kernels, from the table of operations.

A program is either written out, one line an instruction, or read by an interpreter that is
compiled once and serves every program.
"""

import textwrap
from collections.abc import Iterable

from dynsys.engine.arithmetic import wide
from dynsys.engine.arithmetic.operations import OPERATIONS
from dynsys.engine.tracing.program import Program


def expression(name: str, a: str, b: str, is_wide: bool) -> str:
    operation = OPERATIONS[name]
    if is_wide:
        return f"wide.{wide.function_name(name)}({', '.join([a, b][: operation.arity])})"
    return operation.floats.format(a, b)


def written_out(program: Program, is_wide: bool) -> list[str]:
    """A line for each instruction. Register i is the variable r<i>."""
    return [
        f"r{index} = {expression(name, f'r{a}', f'r{b}', is_wide)}"
        for index, (name, a, b) in enumerate(program.code, program.first_result)
    ]


def interpreter(is_wide: bool) -> str:
    """Defines `execute(code, begin, r)`, which runs the code from `begin` on the registers r."""
    load, store = ("(r[{0}, 0], r[{0}, 1])", "r[k, 0], r[k, 1]") if is_wide else ("r[{0}]", "r[k]")
    branches = [
        f"{'elif' if opcode else 'if'} opcode == {opcode}:\n"
        f"    {store} = {expression(name, 'a', 'b', is_wide)}"
        for opcode, name in enumerate(OPERATIONS)
    ]
    return f"""
@rare_function
def execute(code, begin, r):
    first = np.uint64(len(r) - len(code))
    for i in range(np.uint64(begin), np.uint64(len(code))):
        opcode, k = code[i, 0], first + i
        a, b = {load.format("code[i, 1]")}, {load.format("code[i, 2]")}
{indent(branches, 2)}

"""


def indent(lines: Iterable[str], depth: int) -> str:
    return textwrap.indent("\n".join(lines), "    " * depth)
