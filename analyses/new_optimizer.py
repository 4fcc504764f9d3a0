"""An optimizer from scratch: normalise by an average of |g|, then apply momentum.

It also runs as `dynsys analyze --map analyses/new_optimizer.py:mean_size`.
"""

import numpy as np
from study import publish

import dynsys


@dynsys.optimizer(m=0.0, size=0.0)
def mean_size(grad, x, m, size, *, eta=0.01, beta1=0.8, beta2=0.99, eps=1e-8):
    g = grad(x)
    size = beta2 * size + (1 - beta2) * np.abs(g)
    m = beta1 * m + (1 - beta1) * g / dynsys.preconditioner(size + eps)
    return x - eta * m, m, size


def study(size=100):
    system = dynsys.system(mean_size)
    regimes = dynsys.regimes(system, steps=300 * size)
    regimes["threshold"] = dynsys.stability(system, steps=1).threshold
    regimes["cutoff"] = dynsys.certificate(system, steps=1, search=True, target=1.9).cutoff
    return regimes, dynsys.plot(regimes)


if __name__ == "__main__":
    publish(study, __file__)
