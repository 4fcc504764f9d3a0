"""Terms, their joins and their source, against NumPy on random expressions."""

import numpy as np
import pytest

from dynsys.bridges.importing import source, terms
from dynsys.bridges.importing.branches import Explorer
from dynsys.bridges.importing.step import State, Step, X, time

UNARY = ["negative", "tanh", "absolute", "sign"]
BINARY = ["add", "subtract", "multiply", "maximum", "divide"]
MOVES = [np.flip, lambda a: np.roll(a, 1), lambda a: np.ravel(a)[0]]


def expression(random, pairs):
    """Extends a list of terms, each beside its value as NumPy computes it."""
    for _ in range(12):
        (a, u), (b, v), (c, w) = (pairs[k] for k in random.integers(len(pairs), size=3))
        match random.integers(6):
            case 0:
                name = random.choice(UNARY)
                pairs.append((terms.apply(name, a), getattr(np, name)(u)))
            case 1:
                pairs.append(
                    (terms.where(terms.apply("less", a, 0.123), b, c), np.where(u < 0.123, v, w))
                )
            case 2:
                pairs.append((terms.reduced("sum", a), np.sum(u)))
            case 3:
                move = MOVES[random.integers(len(MOVES))]
                pairs.append((terms.moved(move, a), move(u)))
            case _:
                name = random.choice(BINARY if np.all(abs(v) > 0.1) else BINARY[:-1])
                pairs.append((terms.apply(name, a, b), getattr(np, name)(u, v)))
    return pairs


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_joining_and_writing_keep_every_value(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        x = terms.leaf("state", X, np.ones(3))
        rate = terms.leaf("parameter", "rate", 1)
        t = time()
        point = random.normal(size=3)
        known = [(x, point), (rate, np.float64(0.7)), (t, np.float64(5))]
        known += [(terms.term(value), np.float64(value)) for value in (0, 1, -1, -2.5)]
        shared = expression(random, known)
        ends = [expression(random, list(shared))[-1] for _ in range(2)]
        yes, no = (terms.broadcast(end, (3,)) for end, _ in ends)
        joined = Explorer().chooser(terms.apply("greater", t, seed * 3))(yes, no)
        expected = np.broadcast_to(ends[0][1] if seed * 3 < 5 else ends[1][1], 3)

        (value,) = terms.substituted([joined], {x: point, rate: 0.7, t: 5})
        np.testing.assert_allclose(value.sample, expected, rtol=1e-9, atol=1e-12)
        text = source.written("rule", "", Step((State(X, x, x, joined),), t), {"rate": rate}, {})
        rule = source.defined(text)
        with np.errstate(all="ignore"):
            found = rule(None, point, rate=0.7, **({"t": 5} if rule.timed else {}))
        np.testing.assert_allclose(np.broadcast_to(found, 3), expected, rtol=1e-9, atol=1e-12)


def test_a_librarys_text_stays_text():
    x = terms.leaf("state", X, np.ones(1))
    hostile = '"""); raise SystemExit #\n'
    buffer = terms.leaf("state", hostile, np.ones(1))
    states = (State(X, x, x, x - buffer), State(0, buffer, terms.term([0]), x))
    rule = source.defined(
        source.written(hostile, hostile, Step(states, time()), {}, {"a": hostile})
    )
    assert rule(None, 3, 1) == (2, 3) and rule.parameters["a"].default == hostile
