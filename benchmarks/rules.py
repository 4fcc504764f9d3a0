"""A rule from a user's file, which dynsys has never seen."""

import numpy as np

import dynsys


@dynsys.optimizer(mean=0.0, square=0.0)
def laprop(grad, x, mean, square, *, rate=1e-3, slow=0.9, slower=0.99, floor=1e-8):
    g = grad(x)
    square = slower * square + (1 - slower) * g * g
    mean = slow * mean + (1 - slow) * g / dynsys.preconditioner(np.sqrt(square) + floor)
    return x - rate * mean, mean, square
