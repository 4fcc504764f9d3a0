from dataclasses import replace

import numpy as np
import pytest

import dynsys
from dynsys.catalog import DEFINITIONS
from dynsys.model import registry
from dynsys.paper import checking, figures, for_all


def without_global_proofs(monkeypatch):
    """They take most of the time."""
    quick = [
        each
        for each in checking.CLAIMS
        if {"_trapped", "chaos"}.isdisjoint(each.check.__code__.co_names)
    ]
    monkeypatch.setattr(checking, "CLAIMS", quick)


@pytest.mark.slow
def test_the_global_proofs_hold(monkeypatch):
    every = checking.CLAIMS
    without_global_proofs(monkeypatch)
    monkeypatch.setattr(checking, "CLAIMS", [each for each in every if each not in checking.CLAIMS])
    outcomes = checking.check_claims().outcome
    assert len(outcomes) >= 3 and (outcomes == "holds").all()


def test_every_other_claim_has_its_expected_outcome(cli, folder, monkeypatch):
    without_global_proofs(monkeypatch)
    assert cli("reproduce --out paper").exit_code == 0
    claims = dynsys.load("paper/claims.nc")
    assert list(claims.claim[claims.outcome != "holds"]) == ["Corollary 3.5, as printed"]
    for_all = claims.claim[claims.method == "proved for all parameters"]
    assert list(for_all) == ["Lemma 2.1", "Lemma 3.4 (i)", "Beyond: the cutoff W₂"]
    assert (
        len(list(folder.glob("paper/figure?.png"))) == 4 and (folder / "paper/report.html").exists()
    )


def test_a_wrong_momentum_fails_the_claims_for_all_parameters(monkeypatch):
    def wrong_for_small_beta1(grad, x, m, v, *, eta, beta1, beta2, eps):
        m = np.maximum(beta1, 0.01) * m + (1 - beta1) * grad(x)
        v = beta2 * v + (1 - beta2) * grad(x) ** 2
        return x - eta * m / dynsys.preconditioner(np.sqrt(v) + eps), m, v

    wrong = replace(DEFINITIONS["adam"], function=wrong_for_small_beta1)
    monkeypatch.setitem(DEFINITIONS, "adam", wrong)
    monkeypatch.setitem(registry._registered["optimizer"], "adam", wrong)
    assert not for_all.is_stable_exactly_below_the_edge()
    assert not for_all.cone_is_invariant()
    assert not for_all.energy_falls_up_to_the_second_cutoff()


@pytest.mark.slow
def test_a_planted_error_makes_it_fail(cli, monkeypatch):
    def uses_the_old_v(grad, x, m, v, *, eta, beta1, beta2, eps):
        m = beta1 * m + (1 - beta1) * grad(x)
        return (
            x - eta * m / dynsys.preconditioner(np.sqrt(v) + eps),
            m,
            beta2 * v + (1 - beta2) * grad(x) ** 2,
        )

    wrong = replace(DEFINITIONS["adam"], function=uses_the_old_v)
    monkeypatch.setitem(DEFINITIONS, "adam", wrong)
    monkeypatch.setitem(registry._registered["optimizer"], "adam", wrong)
    without_global_proofs(monkeypatch)
    monkeypatch.delitem(figures.FIGURES, "figure1")  # slow, and no part of the verdict
    assert cli("reproduce --out paper").exit_code == 1
    assert dynsys.load("paper/claims.nc").outcome.sel(claim="Equations 6 and 39") == "fails"
