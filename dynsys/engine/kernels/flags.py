"""The processor's own record of whether a float has underflowed or overflowed."""

import platform
import sys

from dynsys.engine.arithmetic.lanes import Lanes
from dynsys.engine.kernels.statements import c_function, when

# C's FE_UNDERFLOW | FE_OVERFLOW.
OUT_OF_RANGE = 0x06 if sys.platform == "win32" else 0x18 if "86" in platform.machine() else 0x0C


def has_left_the_range() -> Lanes:
    return c_function("fetestexcept", OUT_OF_RANGE).differs(0)


def lower_flags() -> None:
    with when(has_left_the_range()):  # looking is far quicker than clearing
        c_function("feclearexcept", OUT_OF_RANGE)
