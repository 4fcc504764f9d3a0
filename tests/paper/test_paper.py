from dataclasses import replace

import numpy as np

import dynsys
from dynsys.catalog import DEFINITIONS
from dynsys.model import registry
from dynsys.paper import figures


def test_every_claim_has_its_expected_outcome(cli, folder):
    assert cli("reproduce --out paper").exit_code == 0
    claims = dynsys.load("paper/claims.nc")
    assert list(claims.claim[claims.outcome != "holds"]) == ["Corollary 3.5, as printed"]
    assert (
        len(list(folder.glob("paper/figure?.png"))) == 4 and (folder / "paper/report.html").exists()
    )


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
    monkeypatch.delitem(figures.FIGURES, "figure1")  # slow, and no part of the verdict
    assert cli("reproduce --out paper").exit_code == 1
    assert dynsys.load("paper/claims.nc").outcome.sel(claim="Equations 6 and 39") == "fails"
