"""Seeded rules and losses as users write them. Each runs on floats, symbols or mpmath's numbers."""

from dataclasses import dataclass

import numpy as np

import dynsys

# Each with its period for large t, or a multiple of it. Constants are exact in binary.
SCHEDULES = [
    (None, 1),
    (lambda t: np.minimum(1, t / 8), 1),
    (lambda t: 0.5 + 1 / t, 1),
    (lambda t: 1 / (1 - 0.5**t), 1),
    (lambda t: np.where(t > 1e9, 8, 1), 1),
    (lambda t: np.where(t % 2 == 0, 0.5, 2), 2),
    (lambda t: 0.25 + t % 3, 3),
    (lambda t: np.where((t - 1) // 2 % 3 == 1, 6, 0.5), 6),
    (lambda t: 1 / t, 1),
]
CLIPS = [
    lambda g: np.clip(g, -0.5, 0.75),
    lambda g: g / np.maximum(1, np.sqrt(np.sum(g * g))),
    lambda g: np.where(abs(g) > 2, 0 * g, g),
    lambda g: np.maximum(g, g / 4),
]
COUPLINGS = [
    lambda g: g + np.roll(g, 1) / 4,
    lambda g: g - np.sum(g) / (2 * g.size),
    lambda g: g / g.size,
    lambda g: np.concatenate([g[:1], -g[1:]]),
    lambda g: np.concatenate([g[:2], g[2:] + g[2:] ** 3]),
    lambda g: g[::-1],
]
DIVISORS = [
    lambda v: np.sqrt(v) + 0.125,
    lambda v: np.sqrt(v + 0.0625),
    lambda v: np.sqrt(np.sum(v)) + 0.5,
]
# Ways to divide by p with no mark. The last three also divide by something else.
UNMARKED = ["quotient", "reciprocal", "before momentum", "in two stages", "sign", "trust ratio"]


@dataclass
class RandomRule:
    seed: int

    def __post_init__(self):
        random = np.random.default_rng(self.seed)

        def pick(choices, chance=1.0):
            choice = choices[random.integers(len(choices))]
            return choice if random.random() < chance else None

        self.dimension = size = pick([1, 1, 2, 3, 4, 5])
        self.eta, self.momentum = pick([1, 2, 4, 12]) / 16, pick([0, 0, 0.5, 0.875])
        self.schedule, self.period = pick(SCHEDULES[1:], 0.4) or SCHEDULES[0]
        self.clip, self.coupling = pick(CLIPS, 0.2), pick(COUPLINGS, 0.2)
        self.divisor, self.memory = pick(DIVISORS, 0.35), pick([0.5, 0.75, 0.9375])
        self.looks_ahead, self.decay = pick([True], 0.2), pick([0.125], 0.25) or 0
        self.rates = np.ones(size)
        match pick(["each", "slices", "mask"], 0.5 * (size > 1)):
            case "each":
                self.rates = random.integers(1, 9, size) / 4
            case "slices":
                self.rates[random.integers(1, size) :] = 3
            case "mask":
                self.rates[random.integers(size)] = 0
        root = random.integers(-2, 3, (size, size))
        self.hessian = (root @ root.T + np.eye(size)) / pick([1, 4])
        self.quartic = pick([0.25, 1], 0.3) or 0
        self.start = (random.integers(1, 9, size) / 8).tolist()
        self.states = ["x", *["m"] * bool(self.momentum), *["v"] * bool(self.divisor)]
        self.unmarked = pick(UNMARKED, 0.6 * bool(self.divisor))

    def step(self, grad, z, t, p=None):
        """From the states by name to the next ones; with `p`, by the frozen map."""
        x, new = z["x"], {}
        g = grad(x) + self.decay * x
        g = self.clip(g) if self.clip else g
        move = self.coupling(g) if self.coupling else g
        if self.divisor:
            new["v"] = self.memory * z["v"] + (1 - self.memory) * g * g
        if self.unmarked == "before momentum":
            move = move / (self.divisor(new["v"]) if p is None else p)
        if self.unmarked == "in two stages":
            move = move / (1 + new["v"] if p is None else 3)
        if self.momentum:
            new["m"] = self.momentum * z["m"] + move
            move = move + self.momentum * new["m"] if self.looks_ahead else new["m"]
        if self.divisor and self.unmarked != "before momentum":
            move = self.divided(move, x, new["v"], p)
        move = move * self.schedule(t) if self.schedule else move
        new["x"] = x - self.eta * self.rates * move
        return {name: new[name] for name in self.states}

    def divided(self, move, x, v, p):
        if p is not None:
            return move / (p / 3 if self.unmarked == "in two stages" else p)
        match self.unmarked:
            case None:
                return move / dynsys.preconditioner(self.divisor(v))
            case "reciprocal":
                return -move / 2 * (-2 * self.divisor(v) ** -1)
            case "sign":
                return np.sign(move) / self.divisor(v)
            case "trust ratio":
                return move / self.divisor(v) * np.sqrt((1 + x @ x) / (1 + move @ move))
        return move / self.divisor(v)

    def gradient(self, x):
        return self.hessian @ x + self.quartic * (x**3 - 4 * x)

    @property
    def system(self):
        def following(grad, t, **z):
            return tuple(self.step(grad, z, t).values())

        rule = {
            "x": lambda grad, x, *, t: following(grad, t, x=x)[0],
            "xm": lambda grad, x, m, *, t: following(grad, t, x=x, m=m),
            "xv": lambda grad, x, v, *, t: following(grad, t, x=x, v=v),
            "xmv": lambda grad, x, m, v, *, t: following(grad, t, x=x, m=m, v=v),
        }["".join(self.states)]

        @dynsys.loss(x0=self.start)
        def loss(x):
            return x @ self.hessian @ x / 2 + self.quartic * np.sum(x**4 / 4 - 2 * x**2)

        return dynsys.system(dynsys.optimizer(**dict.fromkeys(self.states[1:], 0))(rule), loss=loss)
