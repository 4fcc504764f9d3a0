import json

import numpy as np
import pytest
from helpers import verified
from noisy_cases import every_step, mixed, square_radius

import dynsys
from dynsys.toolkit import graph_of, mean_square_holds


@pytest.fixture(scope="module")
def result():
    return dynsys.noise(dynsys.system("gd", loss=mixed, batch_size=1))


@pytest.mark.parametrize(
    ("ranges", "holds"),
    [
        ([[0, 32 / 57]], True),
        ([[0, 32 / 57 * (1 + 1e-8)]], False),
        ([[0, 32 / 57 * (1 - 1e-8)]], False),
        ([[0, 1]], False),
        ([[0.1, 32 / 57]], False),
        ([[0, 32 / 57], [2, 3]], False),
        ([], False),
    ],
)
def test_only_the_true_ranges_pass(result, ranges, holds):
    assert mean_square_holds(result, graph_of(result), "eta", ranges) == holds


def with_batches(result, **changes):
    graph = json.loads(result.attrs["graph"])
    graph["batches"] |= changes
    return result.assign_attrs(graph=json.dumps(graph))


@pytest.mark.parametrize(
    "forge",
    [
        lambda result: result.assign(mean_square_limit=0.6),
        lambda result: result.assign(range_high=result.range_high * 1.01),
        lambda result: result.assign(scanned=("end", [0, 0.9])),
        lambda result: result.assign_attrs(limit="The rule depends on t."),
        lambda result: result.assign_attrs(gradients="batches of 2 drawn with replacement"),
        lambda result: with_batches(result, size=2),
        lambda result: with_batches(result, rows=[[1], [2]]),
    ],
)
def test_a_forged_result_is_rejected_even_with_sentences_to_match(result, forge):
    assert verified(result)
    assert not verified(dynsys.noise.summarised(forge(result)))


def test_a_narrow_gap_between_two_stable_ranges_is_found():
    @dynsys.optimizer
    def humped(grad, x, *, a=0.1):
        return x - (32 / 57 + 1e-7) * 6 * a / (9 + a * a) * grad(x)

    result = dynsys.noise(dynsys.system(humped, loss=mixed, batch_size=1))
    low, high = (
        result[f"range_{end}"][result.range_sense == "mean_square"] for end in ("low", "high")
    )
    assert 2.99 < high[0] < 3 < low[1] < 3.01 and high[1] == np.inf
    data = (np.reshape([0.5, 1, 1.5, 5], (4, 1, 1)), np.zeros((4, 1)))
    assert square_radius(every_step(humped, data, 1, True, a=float(high[0]))) == pytest.approx(
        1, abs=1e-12
    )
    assert result.mean_square_limit == high[0] and verified(result)


def test_an_irrational_step_is_not_called_proved():
    @dynsys.optimizer
    def rooted(grad, x, *, eta=0.1):
        return x - np.sqrt(eta) * grad(x)

    result = dynsys.noise(dynsys.system(rooted, loss=mixed, batch_size=1))
    assert result.mean_square_limit == pytest.approx((32 / 57) ** 2)
    assert not result.mean_square_proved and dynsys.verify(result) == []
    assert not verified(dynsys.noise.summarised(result.assign(mean_square_proved=True)))
