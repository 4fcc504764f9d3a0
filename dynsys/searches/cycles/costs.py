"""What a step's Jacobian costs to write out, and to use in high precision."""

from typing import Any

from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.trace import Trace
from dynsys.model.errors import NotApplicable

LARGEST_JACOBIAN = 1_500_000  # operations; it takes half a minute and a gigabyte to write out


def require_affordable_jacobian(traced: Trace) -> None:
    """Count its operations without making them. Each value is a set of inputs, as bits."""
    count = 0

    def dependence(name: str, a: Any, b: Any) -> int:
        nonlocal count
        if name == "const":
            return 0
        count += (a & b if name in ("add", "sub") else a | b).bit_count()
        return a | b

    traced.program.at(dependence, traced.values)(
        Layout.join([1 << k for k in range(traced.size)], 0)
    )
    if count > LARGEST_JACOBIAN:
        raise NotApplicable(
            f"the step's Jacobian takes about {count:,} operations, and cycles are sought with at "
            f"most {LARGEST_JACOBIAN:,}"
        )


def linearising_cost(traced: Trace, period: int, in_floats: bool) -> float:
    """Of the Jacobians along a cycle and their product, in operations on Arb's numbers."""
    size = traced.size
    products = (period - 0.6) / period  # one fewer than the steps, and a cheaper elimination
    algebra = size**2 / 4 + size**3 / 1000 if in_floats else 2 * size**2 + products * size**3 / 6
    overhead = 100 + 20 * size
    return period * (len(traced.linearised.code) + overhead + algebra) * (1 + period / 100)
