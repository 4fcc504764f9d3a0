"""The sentences that a summary and a report begin with."""

import html
import json

import numpy as np
import pytest
from helpers import adam, descent, verified

import dynsys


def opening(*results):
    return " ".join(text for _, text in dynsys.overview(*results))


def test_the_summary_the_report_and_show_begin_alike(cli, folder):
    lines = cli("analyze --map henon --steps 2000 --out out").stdout.splitlines()
    assert lines[0].startswith("henon") and lines[2].count(". ") == 2
    assert lines[2].startswith("Over the second half of 2,000 steps, x ranges")
    assert cli("show out").stdout.splitlines()[2] == lines[2]
    page = html.unescape((folder / "out" / "report.html").read_text(encoding="utf-8"))
    assert page.index(lines[2]) < page.index("<h2>")
    (declined,) = [line for line in lines if "Does not apply" in line]
    assert "certificate (" in declined and "cones (" in declined and declined in page
    assert "certificate" not in lines and "cones" not in lines


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        (lambda: dynsys.system("gd", eta=3), "blows up: after step 1,023"),
        (
            lambda: dynsys.system("gd", eta=0.5),
            "never passes the edge of stability, and reaches 25",
        ),
        (lambda: dynsys.system("gd", eta=2), "sits on the edge"),
        (lambda: dynsys.system("logistic", r=3.2), "repeat every 2"),
        (lambda: dynsys.system("logistic", r=0.5), "ends near 0"),
        (lambda: dynsys.system("logistic", r=2.5), "ends at rest"),
        (lambda: adam(beta2=0.99), "passes the edge of stability once, at step 2,779"),
        (lambda: adam(beta2=0.99, eta=0.1), "falls back, in bursts"),
    ],
)
def test_what_a_run_does(system, expected):
    assert expected in opening(dynsys.trajectory(system(), steps=3000))


def test_a_proved_attractor_or_convergence_comes_before_the_threshold():
    def of(system):
        analyses = (dynsys.trajectory, dynsys.stability, dynsys.certificate)
        return [*(each(system, steps=100) for each in analyses), dynsys.orbits(system, starts=500)]

    assert "cycle of period 4, below the edge" in opening(*of(adam(0.5, 0.2, eta=1, eps=0)))
    assert "converges from every start with v at or above 0" in opening(*of(adam(eps=0.01)))


def test_a_sentence_about_a_limit_a_period_or_a_clipped_rule_names_its_condition():
    for step, condition in (
        (lambda g, t: g * t / (t + 5), "in the rule's limit for large t"),
        (lambda g, t: g / (1 + t % 3), "each 3 steps of the schedule counted as one"),
        (lambda g: g.clip(-1, 1), "where its clips and switches do not act"),
    ):
        assert condition in opening(dynsys.stability(dynsys.system(descent(step)), steps=5))


def test_an_unstable_limit_says_nothing_of_runs_that_a_warm_up_has_already_brought_to_rest():
    system = dynsys.system(descent(lambda g, t: np.minimum(t / 10, 3) * g))
    assert dynsys.trajectory(system, steps=50).x[-1] == 0
    assert "attracts" not in opening(dynsys.certificate(system, steps=50))


def test_a_sweeps_range_says_that_it_leaves_out_runs_without_a_value():
    said = opening(dynsys.sweep(dynsys.system("gd"), {"eta": [0.1, 1.5, 3]}, "w_peak"))
    assert "33.3% overflow" in said and "Where a run has it" in said


def test_verify_rejects_an_opening_that_claims_more():
    result = dynsys.certificate(adam(), steps=5)
    forged = json.dumps([[1, "proved", "The iterate x converges from every start."]])
    assert verified(result) and not verified(result.assign_attrs(overview=forged))
