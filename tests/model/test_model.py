from fractions import Fraction
from typing import Annotated

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynsys
from dynsys.model.values import exact, show


@pytest.mark.parametrize(
    ("given_value", "expected"),
    [
        (0.1, "1/10"),
        ("1/12", "1/12"),
        ("1E-8", "1/100000000"),
        (" −.5 ", "-1/2"),
        (np.float32(0.1), "1/10"),
        ("1_000", "1000"),
        ("1e-3/3", "1/3000"),
    ],
)
def test_numbers_are_held_exactly(given_value, expected):
    assert exact(given_value) == Fraction(expected)


@given(st.fractions() | st.floats(allow_nan=False, allow_infinity=False).map(exact))
def test_shown_numbers_read_back(value):
    assert exact(show(value)) == value


def test_the_libraries_spellings_are_accepted():
    system = dynsys.system("Torch_Adam", lr=0.1, betas=(0.5, 0.6), spectrum="1,2")
    assert [system.parameters[name] for name in ("eta", "beta1", "beta2")] == [
        Fraction(k, 10) for k in (1, 5, 6)
    ]
    assert system.dimension == 2


def test_a_loss_parameter_with_the_rules_name_is_reached_by_its_prefix():
    @dynsys.loss(x0=[1])
    def tilted(x, *, eta=1.0):
        return eta * np.sum(x**2) / 2

    system = dynsys.system("gd", loss=tilted, eta=0.1, **{"loss.eta": 3})
    assert dynsys.trajectory(system, steps=1).x[1] == pytest.approx(0.7)


def test_users_declare_ranges_for_parameters_and_states():
    @dynsys.discrete_map(x=0.5)
    def rule(
        x: Annotated[float, dynsys.Range("[0, 1]")],
        *,
        a: Annotated[float, dynsys.Range("(0, 4]")] = 4,
    ):
        return a * x * (1 - x)

    with pytest.raises(dynsys.InputError, match=r"a must lie in \(0, 4\], not 0"):
        dynsys.system(rule, a=0)
    with pytest.raises(dynsys.InputError, match="x must lie in"):
        dynsys.trajectory(dynsys.system(rule), init={"x": 2})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"lr": 1, "eta": 2}, "twice"),
        ({"curvature": [[1, 2, 3]]}, "square"),
        ({"curvature": "0,9"}, "ambiguous"),
        ({"eps": "1e99999"}, "exponent"),
        ({"eta": "10⁻³"}, "plain number"),
        ({"loss": "adam"}, "unknown loss"),
    ],
)
def test_bad_systems_are_refused(arguments, cause):
    with pytest.raises(dynsys.InputError, match=cause):
        dynsys.system("adam", **arguments)


def test_a_definition_is_checked_when_it_is_made():
    with pytest.raises(dynsys.InputError, match=r"after a `\*`"):
        dynsys.discrete_map(x=1)(lambda x, r=3: r * x)
