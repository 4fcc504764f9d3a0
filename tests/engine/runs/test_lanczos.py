"""Lanczos's iteration on operators whose eigenvalues are known."""

import numpy as np
import pytest

from dynsys.engine.runs import lanczos
from dynsys.engine.runs.lanczos import Lanczos, Space

SMALL, LARGE = 300, 40_000  # with the greatest basis, and the least


def spectrum(leading, size, dtype=np.float32):
    """As a network's: a few large eigenvalues, and a bulk near 0."""
    bulk = 0.3 * max(leading) / np.arange(1, size - len(leading) + 1)
    return np.concatenate([leading, bulk]).astype(dtype)


def solver(size, count=1, dtype=np.float32, seed=0):
    space = Space(size, dtype)
    space.random = np.random.default_rng(seed)
    return Lanczos(space, count)


def test_the_two_sizes_have_the_two_bases():
    assert solver(SMALL).depth == lanczos.GREATEST_BASIS
    assert solver(LARGE).depth == lanczos.LEAST_BASIS


@pytest.mark.parametrize("size", [1, 2, 3, 7, 33, 60])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_dense_matrix_gives_its_top_eigenvalues_and_vector(size, count):
    entries = np.random.default_rng(size).normal(size=(size, size))
    matrix = entries + entries.T
    values, vectors = np.linalg.eigh(matrix)
    solve = solver(size, count, np.float64)
    for _ in ("cold", "warm"):
        found = solve(matrix.__matmul__)
        assert found.top == pytest.approx(values[::-1][:count], rel=1e-6)
        assert abs(found.vector @ vectors[:, -1]) == pytest.approx(1, abs=1e-5)
        assert found.lowest >= values[0] - 1e-9


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("lead", [0.03, 0.3])
def test_an_eigenvalue_that_comes_from_nowhere_is_not_missed(size, lead):
    """Its eigenvector is orthogonal to all that the last call found."""
    for seed in range(5):
        solve = solver(size, seed=seed)
        solve(spectrum([1, 0.6, 0.5, 0], size).__mul__)
        found = solve(spectrum([1, 0.6, 0.5, 1 + lead], size).__mul__)
        assert found.top[0] == pytest.approx(1 + lead, rel=1e-5)


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize("speed", [0.05, 2])
def test_the_top_of_a_cluster_is_followed_as_its_members_take_turns(size, speed):
    phases, rates = np.random.default_rng(1).uniform(1, 7, (2, 8))
    solve = solver(size)
    for t in range(25):
        cluster = 1 + 0.02 * np.sin(phases + speed * rates * t)
        found = solve(spectrum(cluster, size).__mul__)
        assert found.top[0] == pytest.approx(cluster.max(), rel=1e-4)


@pytest.mark.parametrize("size", [SMALL, LARGE])
@pytest.mark.parametrize(
    "leading", [[2] * 10, [3, 3, 2, 2, 2, 1.9], [1.004, 1.003, 1.002, 1.001, 1, 0.999]]
)
def test_repeated_and_close_eigenvalues_are_each_counted(size, leading):
    """A linear model with ten outputs has each eigenvalue ten times."""
    found = solver(size, 5)(spectrum(leading, size).__mul__)
    assert found.top == pytest.approx(leading[:5], rel=1e-4)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_the_top_is_found_beside_far_larger_negative_eigenvalues(size):
    found = solver(size)(spectrum([1, 0.9, -100, -30, -5], size).__mul__)
    assert found.top[0] == pytest.approx(1, rel=1e-4)
    assert found.lowest == pytest.approx(-100, rel=1e-4)


@pytest.mark.parametrize("leading", [[0], [5], [5, 5, 1], [-2]])
@pytest.mark.parametrize("count", [1, 4])
def test_an_operator_of_low_rank_has_zeros_after_its_eigenvalues(leading, count):
    diagonal = np.pad(np.float32(leading), (0, SMALL - len(leading)))
    found = solver(SMALL, count)(diagonal.__mul__)
    assert found.top == pytest.approx(np.sort(diagonal)[::-1][:count], abs=1e-4)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_operators_scale_does_not_matter(scale):
    found = solver(SMALL)(spectrum([scale, 0.9 * scale], SMALL).__mul__)
    assert found.top[0] == pytest.approx(scale, rel=1e-5, abs=0)


def test_a_close_pair_is_remembered_when_the_start_all_but_lacks_its_top():
    diagonal = spectrum([1, 0.985, 0.6], SMALL)
    solve = solver(SMALL)
    solve(diagonal.__mul__)
    fill = solve.space.fill_with_noise

    def with_bad_luck(vector):
        fill(vector)
        vector[0] = 0

    solve.space.fill_with_noise = with_bad_luck
    solve.start.vector[:2] = 5e-4, 1
    assert solve(diagonal.__mul__).top[0] == pytest.approx(1, rel=1e-5)


def test_a_warm_start_saves_products():
    solve = solver(LARGE)
    cold, warm = (solve(spectrum([1, 0.7], LARGE).__mul__).products for _ in range(2))
    assert warm < cold <= 15


def test_a_search_that_fails_gives_no_value_and_the_next_one_works(monkeypatch):
    solve = solver(SMALL)
    even = np.linspace(0, 1, SMALL, dtype=np.float32)
    with monkeypatch.context() as patch:
        patch.setattr(lanczos, "MOST_PRODUCTS", 10)
        failures = [solve(even.__mul__), solve(lambda vector: vector * np.nan)]
    assert [found.products for found in failures] == [10, 1]
    assert all(np.isnan(found.top[0]) and found.vector is None for found in failures)
    assert solve(even.__mul__).top[0] == pytest.approx(1, rel=1e-5)


def test_a_long_sum_keeps_its_digits():
    vector = np.full(2**22 + 5, 0.1, np.float32)
    length = Space(len(vector), np.float32).length(vector)
    assert length == pytest.approx(0.1 * len(vector) ** 0.5, rel=1e-4)
