"""Every optimizer of four libraries follows the real one, states its gap, or gives a reason."""

import numpy as np
import pytest
from real_optimizers import (
    LOSS,
    classes_in,
    factories_in,
    optax_run,
    our_run,
    timm_optimizers,
    torch_run,
)

import dynsys

pytestmark = pytest.mark.slow


def followed(makers, real_run, **options):
    gaps = []
    for make in makers:
        try:
            system = dynsys.system(make, loss=LOSS, **options)
        except dynsys.InputError as error:
            assert len(str(error)) > 30
            continue
        gap = np.max(abs(our_run(system) - real_run(make, **options)))
        states_gap = any("differed by" in note for note in system.definition.notes)
        assert gap < (1e-5 if states_gap else 1e-12), system.name
        gaps.append(gap)
    count = sum(gap < 1e-12 for gap in gaps)
    print(f"{len(makers)} tried, {count} follow, {len(gaps) - count} state a gap")
    return count


def of_optax(make, **options):
    return optax_run(make(**options))


def test_torch():
    assert followed(classes_in(pytest.importorskip("torch").optim), torch_run, lr=0.01) >= 12


def test_timm():
    assert followed(classes_in(timm_optimizers()), torch_run, lr=0.01) >= 18


def test_optax():
    optax = pytest.importorskip("optax")
    assert followed(factories_in(optax), of_optax, learning_rate=0.01) >= 27


def test_optax_contrib():
    makers = factories_in(pytest.importorskip("optax.contrib"))
    assert followed(makers, of_optax, learning_rate=0.01) >= 15
