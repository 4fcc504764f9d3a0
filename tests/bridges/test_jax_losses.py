"""A JAX function as a loss, against Optax's own loop and a dense Hessian."""

import numpy as np
import pytest

import dynsys

jax = pytest.importorskip("jax")
optax = pytest.importorskip("optax")
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(9, 3)), RANDOM.normal(size=9)


def function(params):
    return jax.numpy.mean((jax.numpy.tanh(X @ params["a"]) @ params["b"][0] - Y) ** 2)


def test_a_run_and_its_sharpness():
    params = {"a": RANDOM.normal(size=(3, 4)), "b": [RANDOM.normal(size=4)]}
    loss = dynsys.jax_loss(function, params)
    found = dynsys.trajectory(dynsys.system("optax-adam", loss=loss, lr=0.01), steps=20)
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        x, unravel = jax.flatten_util.ravel_pytree(params)
        gradient = jax.jit(jax.grad(lambda x: function(unravel(x))))
        adam = optax.adam(0.01)
        state, update = adam.init(x), jax.jit(adam.update)
        for _ in range(20):
            step, state = update(gradient(x), state)
            x = x + step
        hessian = np.array(jax.jit(jax.jacfwd(gradient))(x))
    p = np.sqrt(np.array(state[0].nu) / (1 - 0.999**20)) + 1e-8
    np.testing.assert_allclose(found.final_x, x, atol=1e-13)
    assert found.sharpness[20] == pytest.approx(np.linalg.eigvals(hessian / p).real.max(), rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ((lambda p: p["a"], {"a": np.ones(2)}), "no gradient"),
        ((lambda p: p["count"], {"count": 3}), r"params\['count'\] is int"),
        (({"a": 1.0}, function), "takes a function"),
    ],
)
def test_bad_input(arguments, reason):
    with pytest.raises(dynsys.InputError, match=reason):
        dynsys.jax_loss(*arguments)
