"""The generator against its published vectors, and its draws against their distributions."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from dynsys.engine.arithmetic import draws
from dynsys.engine.kernels.batches import batched
from dynsys.engine.kernels.normals import gradient_noise
from dynsys.engine.tracing.program import Program


def in_lanes(name, a, b):
    program = Program(2, 0, (), ((name, 0, 1),), 0, (2,))
    return batched(program, [])(np.column_stack(np.broadcast_arrays(a, b)))[:, 0]


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ((0, 0, 0, 0), (0, 0), "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ((draws.WORD,) * 4, (draws.WORD,) * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xA4093822, 0x299F31D0),
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_gives_the_vectors_of_random123(counter, key, expected):
    assert " ".join(f"{word:08x}" for word in draws.philox(counter, key)) == expected


def test_a_kernel_gives_the_first_vector_too():
    assert int(in_lanes("uniform", [0.0], [0.0])[0] * 2**52) == 0x6627E8D5E169C58D >> 12


@pytest.mark.parametrize("name", ["uniform", "normal", "shuffled"])
def test_lanes_and_python_draw_the_same_bits(name):
    random = np.random.default_rng(0)
    a = random.integers(2**52, size=200).astype(float)
    b = random.integers(10**12, size=200).astype(float)
    if name == "shuffled":
        rows = random.integers(1, 2**26, size=200)
        a = ((rows << draws.ROW_BITS) + random.integers(rows)).astype(float)
        b = random.random(200)
    expected = list(map(getattr(draws, name), a.tolist(), b.tolist()))
    assert in_lanes(name, a, b).tolist() == expected


def test_a_normal_is_that_of_box_and_muller():
    for t in range(300):
        words = draws.philox((t, 0, 5, 0), (7, 0))
        u, v = (((high << 20 | low >> 12) + 0.5) / 2**52 for high, low in (words[:2], words[2:]))
        expected = math.sqrt(-2 * math.log(u)) * math.sin(math.pi * (v - 0.5))
        assert draws.normal_at(7, t, 5) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("name", "law"), [("uniform", "uniform"), ("normal", "norm")])
def test_draws_follow_their_law_along_steps_seeds_and_numbers(name, law):
    counts = np.arange(200_000.0)
    along = [in_lanes(name, *pair) for pair in [(0, counts), (counts, 1), (2**32 * counts, 2)]]
    for found in along:
        assert stats.kstest(found, law).pvalue > 1e-4
        assert abs(np.corrcoef(found[1:], found[:-1])[0, 1]) < 0.012


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5])
def test_every_order_of_the_rows_is_as_likely(rows):
    u = in_lanes("uniform", 0, np.arange(30_000.0))
    places = [in_lanes("shuffled", (rows << draws.ROW_BITS) + k, u) for k in range(rows)]
    counts = Counter(map(tuple, np.transpose(places).tolist()))
    assert set(counts) == set(itertools.permutations(range(rows)))
    assert rows == 1 or stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_a_long_shuffle_holds_each_row_once():
    found = in_lanes("shuffled", (100_003 << draws.ROW_BITS) + np.arange(100_003.0), 0.3)
    assert np.array_equal(np.sort(found), np.arange(100_003))
    assert abs(np.corrcoef(found[1:], found[:-1])[0, 1]) < 0.012


def test_an_array_of_noise_has_each_coordinates_draw():
    assert gradient_noise(3, 9, 37).tolist() == [draws.normal_at(3, 9, 3 * k) for k in range(37)]
