"""Optax's optimizers as systems, against plain training loops."""

import numpy as np
import pytest
from real_optimizers import LOSS, optax_run, our_run

import dynsys

optax = pytest.importorskip("optax")
jax = pytest.importorskip("jax")


def test_one_import_of_a_factory_holds_at_other_parameters():
    system = dynsys.system(optax.adan, loss=LOSS, lr=0.01).with_parameters(
        {"beta1": 0.5, "wd": 0.1}
    )
    expected = optax_run(optax.adan(0.01, b1=0.5, weight_decay=0.1))
    assert np.max(abs(our_run(system) - expected)) < 1e-12
    assert not jax.config.jax_enable_x64


def test_a_finished_chain_with_clipping_and_a_schedule():
    schedule = optax.warmup_cosine_decay_schedule(0, 0.1, 10, 30, 0.01)
    chain = optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(schedule))
    system = dynsys.system(chain, loss=LOSS)
    assert np.max(abs(our_run(system) - optax_run(chain))) < 1e-6
    assert "float32" in system.definition.notes[0]


def test_a_finished_chain_keeps_its_constants_exact():
    """It holds 1 − 0.9 as 0.09999999999999998."""
    assert (
        dynsys.frozen_map(dynsys.system(optax.chain(optax.ema(0.9), optax.sgd(0.1)))).threshold
        == 380
    )


def test_a_counter_that_wraps_is_a_periodic_schedule():
    system = dynsys.system(optax.MultiSteps(optax.sgd(0.1), 3), loss=LOSS)
    assert list(system.start) == ["x", "acc_grads"]
    expected = np.repeat(optax_run(optax.sgd(0.1), 4), 3, axis=0)
    assert np.max(abs(our_run(system, 14)[2:] - expected)) < 1e-14


def test_a_parameter_that_python_reads_is_built_in():
    def factory(learning_rate=0.1, beta=0.5):
        return optax.sgd(learning_rate, momentum=beta if beta > 0 else None)

    system = dynsys.system(factory, loss=LOSS)
    assert [system.variables[name].form for name in ("learning_rate", "beta")] == [
        "number",
        "setting",
    ]
    assert list(system.with_parameters({"beta": 0}).start) == ["x"]


def sorting(updates, params):
    return -jax.numpy.sort(updates)


@pytest.mark.parametrize(
    ("thing", "reason"),
    [
        (optax.stateless(sorting), "(`return -jax.numpy.sort(updates)`): JAX's sort cannot be"),
        (optax.noisy_sgd(0.1, key=0), "random"),
        (lambda: 3, "makes no Optax optimizer"),
        (lambda u, v: (v, u), "is not a map"),
    ],
)
def test_a_refusal_gives_its_reason(thing, reason):
    with pytest.raises(dynsys.InputError) as error:
        dynsys.system(thing, loss=LOSS)
    assert reason in str(error.value)
