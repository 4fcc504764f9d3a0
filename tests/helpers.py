import numpy as np

import dynsys
from dynsys.catalog import DEFINITIONS

OPTIMIZERS = [name for name, definition in DEFINITIONS.items() if definition.kind == "optimizer"]


def adam(beta1=0.9, beta2=0.999, **others):
    return dynsys.system("adam", beta1=beta1, beta2=beta2, **others)


def said(result):
    return " ".join(text for _, text in dynsys.findings(result))


def verified(result):
    checks = dynsys.verify(result)
    return bool(checks) and all(check.holds for check in checks)


def pair(real, imaginary):
    return [complex(real, imaginary), complex(real, -imaginary)]


@dynsys.optimizer(first=0.0, second=0.0)
def renamed_adam(slope, here, first, second, *, rate=1e-3, a=0.9, b=0.999, tiny=1e-8):
    g = slope(here)
    first = a * first + (1 - a) * g
    second = b * second + (1 - b) * g**2
    return here - rate * first / dynsys.preconditioner(np.sqrt(second) + tiny), first, second


@dynsys.optimizer(m=0, slow=0, v=0)
def two_averages(grad, x, m, slow, v):
    g = grad(x)
    m, slow, v = 0.5 * m + 0.5 * g, 0.75 * slow + 0.25 * g, 0.99 * v + 0.01 * g * g
    return x - (m + slow) / dynsys.preconditioner(np.sqrt(v) + 1e-8), m, slow, v


def descent(step):
    """Gradient descent whose move is `step(g)`, or `step(g, t)` if it takes two arguments."""
    if step.__code__.co_argcount == 1:
        return dynsys.optimizer(lambda grad, x: x - step(grad(x)))
    return dynsys.optimizer(lambda grad, x, *, t: x - step(grad(x), t))


def proved(result):
    return " ".join(text for basis, text in dynsys.findings(result) if basis == "proved")


def without_floats(monkeypatch):
    """Sweeps then run wholly in the wide arithmetic."""
    monkeypatch.setattr(
        "dynsys.engine.kernels.ensembles.Ensemble._in_floats",
        lambda self, with_dips, repeats, states, *_: np.zeros(len(states), int),
    )
