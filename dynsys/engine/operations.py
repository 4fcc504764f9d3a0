"""The table of primitive operations. Every back end implements these and no others."""

from collections.abc import Callable
from typing import Any, NamedTuple

import casadi as ca


class Operation(NamedTuple):
    opcode: int  # CasADi's
    arity: int
    floats: str  # the float64 expression, free of branches that would stop vectorisation


OPERATIONS = {
    "add": Operation(ca.OP_ADD, 2, "{0} + {1}"),
    "sub": Operation(ca.OP_SUB, 2, "{0} - {1}"),
    "mul": Operation(ca.OP_MUL, 2, "{0} * {1}"),
    "div": Operation(ca.OP_DIV, 2, "{0} / {1}"),
    "neg": Operation(ca.OP_NEG, 1, "-{0}"),
    "sqrt": Operation(ca.OP_SQRT, 1, "np.sqrt({0})"),
    "pow": Operation(ca.OP_POW, 2, "{0} ** {1}"),
    "exp": Operation(ca.OP_EXP, 1, "elementary.exp({0})"),
    "expm1": Operation(ca.OP_EXPM1, 1, "np.expm1({0})"),
    "log": Operation(ca.OP_LOG, 1, "np.log({0})"),
    "log1p": Operation(ca.OP_LOG1P, 1, "np.log1p({0})"),
    "sin": Operation(ca.OP_SIN, 1, "elementary.sin({0})"),
    "cos": Operation(ca.OP_COS, 1, "elementary.cos({0})"),
    "tanh": Operation(ca.OP_TANH, 1, "np.tanh({0})"),
    "atan": Operation(ca.OP_ATAN, 1, "np.arctan({0})"),
    "abs": Operation(ca.OP_FABS, 1, "abs({0})"),
    "sign": Operation(ca.OP_SIGN, 1, "elementary.sign({0})"),
    "floor": Operation(ca.OP_FLOOR, 1, "np.floor({0})"),
    "min": Operation(ca.OP_FMIN, 2, "elementary.least({0}, {1})"),
    "max": Operation(ca.OP_FMAX, 2, "elementary.greatest({0}, {1})"),
    "lt": Operation(ca.OP_LT, 2, "np.float64({0} < {1})"),
    "le": Operation(ca.OP_LE, 2, "np.float64({0} <= {1})"),
    "eq": Operation(ca.OP_EQ, 2, "np.float64({0} == {1})"),
    # The second argument where the first is not 0, and 0 elsewhere, even if the second is NaN.
    "keep": Operation(ca.OP_IF_ELSE_ZERO, 2, "elementary.keep({0}, {1})"),
}

# Piecewise constant. A kink, as of abs or max, shows as one of these in the derivative.
JUMPS = frozenset({"sign", "floor", "lt", "le", "eq"})

# An arithmetic applies an operation, by name, to its own kind of number. Operations of one
# argument receive it twice, and "const" receives a Fraction twice.
Arithmetic = Callable[[str, Any, Any], Any]
