import pytest
from helpers import adam

import dynsys


@pytest.mark.parametrize(
    ("system", "init", "theorem", "expected"),
    [
        (adam(0, 0.99, eta=1, eps=0.01), {"v": 4}, "Theorem D.1", [270, 271, 271]),
        (
            dynsys.system("rmsprop", eta=1, eps=0.01),
            {"x": 1e-6, "v": 0.2},
            "Theorem D.2",
            [44, 152, 154],
        ),
    ],
)
def test_passage_times_beside_their_bounds(system, init, theorem, expected):
    first = dynsys.passages(system, steps=500, init=init).isel(passage=0)
    assert first.theorem == theorem and [first.wait, first.implicit_bound, first.bound] == expected


def test_the_loose_bound_of_corollary_e2():
    found = dynsys.passages(
        adam(eta=1, eps="1/190"),
        steps=4000,
        init={"x": 0.1, "v": 0.01},
        level="1.8927880999138886481",
    )
    assert (found.wait[0], found.bound[0]) == (2985, 29_271_101)
