"""Formulas against closed forms, against the numbers at other parameters, and against real runs."""

import functools
import html
import importlib
import re
from pathlib import Path

import formula_rules as rules
import numpy as np
import pytest

import dynsys
from dynsys.engine.arithmetic.notation import symbol_text
from dynsys.toolkit import Claim, Formula, check_claim, graph_of


@functools.cache
def found(rule, **parameters):
    return dynsys.formulas(dynsys.system(rule, **parameters))


def row(result, quantity):
    chosen = result.sel(quantity=quantity)
    return Formula(chosen.expression.item()), Formula(chosen.conditions.item())


def points(result, quantity, system, count):
    drawn = rules.points_in(row(result, quantity)[1].text, system, count)
    assert len(drawn) == count
    return drawn


def test_adam_has_the_papers_formulas_for_all_parameters():
    sympy = pytest.importorskip("sympy")
    result = found("adam")
    eta, beta1, beta2, eps, x, m, w = sympy.symbols("eta beta1 beta2 eps x m w")
    c = (1 - beta1) / (1 + beta1)
    sigma = sympy.sqrt(beta2)
    b = beta1**2
    due = {
        "threshold": 2 / (c * eta),
        "lyapunov": x**2 + w / (2 - w) * (x + m / c) ** 2,
        "cutoff": 2 * (sigma - b) / (sigma * (1 - b) - 2 * b * (1 - sigma) * eps / (c * eta)),
        "fall_ratio": sigma,
        "cone": x + m / c,
        "cone_from": 2,
        "two_cycle": c * eta / 2 - eps,
    }
    for quantity, formula in due.items():
        assert sympy.cancel(sympy.sympify(row(result, quantity)[0].text) - formula) == 0
    assert result.proved.all() and result.crossing == "flip" and not result.sizes["missing"]
    assert (
        row(result, "threshold")[1].plain
        == row(result, "cone")[1].plain
        == "eta > 0, 0 ≤ beta1 < 1"
    )
    assert row(result, "cutoff")[1].plain.endswith(
        "sqrt(beta2) - beta1^2 > 0, eta*(1 - beta1) - 2*eps*(1 + beta1) ≥ 0"
    )
    region = sympy.sympify(row(result, "cutoff")[1].text)
    assert region.subs({eta: 1, beta1: 0.9, beta2: 0.7, eps: 0})
    assert not region.subs({eta: 1, beta1: 0.9, beta2: 0.6, eps: 0})
    assert (
        result.latex.sel(quantity="threshold")
        == r"\frac{2\,(1 + \beta_{1})}{\eta\,(1 - \beta_{1})}"
    )


def test_lion_has_one_formula_on_each_side_of_its_condition():
    flip = found(rules.marked_lion)
    pair = found(rules.marked_lion, beta1=0.99, beta2=0.9)
    assert (flip.crossing, pair.crossing) == ("flip", "complex")
    assert row(flip, "threshold")[0].text == "2*(1 + beta2)/(eta*(1 - 2*beta1 + beta2))"
    assert row(pair, "threshold")[0].text == "(1 - beta2)/(eta*(beta1 - beta2))"
    beta1, beta2 = np.random.default_rng(0).uniform(0, 1, (2, 1000))
    values = {"eta": 1, "beta1": beta1, "beta2": beta2}
    flips = (1 - 2 * beta1 + beta2 > 0) & (1 - 4 * beta1 + 2 * beta2 + beta2**2 > 0)
    assert (row(flip, "threshold")[1].at(values) == flips).all()
    assert (row(pair, "threshold")[1].at(values) == ~flips).all()


@pytest.mark.parametrize(
    ("rule", "formula", "region"),
    [
        ("torch-sgd", "2/eta", "beta1 = 0, eta > 0"),
        (rules.warmed, "2/floor", "floor > 0, 0 ≤ gamma < 1, warmup > 0"),
        (rules.switched, "2*(1 + beta)/(eta*(1 - beta))", "eta > 0, 1/2 < beta < 1"),
        (rules.pinned, "34/(3*eta)", "beta = 7/10, eta > 0"),
        (rules.counted, "2/eta", "repeats = 2, eta > 0"),
        (rules.cancelled, "2/eta", "eta > 0, k > 2"),
        (rules.clipped, "2/eta", "eta > 0, limit > 1/2"),
        (rules.clocked, "2/eta", "eta > 0, 0 ≤ beta < 1"),
        (rules.shrunk, "2*sqrt(1 + eta^2)/eta", "eta > 0"),
        (rules.ascent_first, "4/(eta + sqrt(eta*(eta + 8*rho)))", "eta > 0, rho ≥ 0"),
        (rules.extragradient, "1/eta", "eta > 0"),
        (rules.delayed, "1/eta", "eta > 0"),
        (rules.accelerating, "2*(1 + beta)/eta", "eta > 0, 0 ≤ beta < 1"),
        (
            rules.alternating,
            "(1 + ratio)/(eta*ratio)",
            "period = 2, eta > 0, ratio > 0, 6*ratio - 1 - ratio^2 > 0",
        ),
        (
            rules.two_averages,
            "2*(1 + b1)*(1 + b3)/(eta*((1 - b1)*(1 + b3) + alpha*(1 + b1)*(1 - b3)))",
            "eta > 0, 0 ≤ b1 < 1, 0 ≤ b3 < 1, alpha ≥ 0",
        ),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_what_depends_on_the_given_values_becomes_a_condition(rule, formula, region):
    result = found(rule)
    expression, conditions = row(result, "threshold")
    assert (expression.plain, conditions.plain) == (formula, region) and result.proved.all()
    system = dynsys.system(rule)
    for point in points(result, "threshold", system, 4):
        frozen = dynsys.frozen_map(system.with_parameters(point))
        assert frozen.threshold == pytest.approx(expression.at(point), rel=1e-9)
        assert frozen.crossing == result.crossing


def test_a_formula_is_the_threshold_at_200_points_of_its_region():
    system = dynsys.system(rules.marked_lion)
    result = found(rules.marked_lion)
    for point in points(result, "threshold", system, 200):
        threshold = dynsys.frozen_map(system.with_parameters(point)).threshold
        assert threshold == pytest.approx(row(result, "threshold")[0].at(point), rel=1e-9)


def real_step(name, point, state, curvature):
    """The next state and its p, from the user's function on floats."""
    marked = []
    token = dynsys.model.definitions.on_mark.set(lambda p: marked.append(p) or p)
    try:
        return dynsys.system(name).definition(lambda x: curvature * x, *state, **point), marked[0]
    finally:
        dynsys.model.definitions.on_mark.reset(token)


@pytest.mark.parametrize("name", ["adam", "adamax"])
def test_real_steps_obey_the_function_the_cone_and_the_cycle(name):
    system = dynsys.system(name, curvature=3)
    result = dynsys.formulas(system)
    states = list(system.start)
    random = np.random.default_rng(1)

    def at(quantity, point, state=(), w=0):
        return row(result, quantity)[0].at(point | dict(zip(states, state)) | {"w": w})

    def two_steps(point):
        """From states on the scale of the edge, many with the small gradient that lets p fall."""
        edge = 3 / at("threshold", point)
        x = edge * random.normal(size=300) * 10 ** random.uniform(-6, 0, 300)
        m = x * random.normal(size=300) * 10 ** random.uniform(-2, 2, 300)
        p = edge * 10 ** random.uniform(-1, 1, 300)
        first = real_step(name, point, [x, m, p**2 if name == "adam" else p], 3)
        second = real_step(name, point, first[0], 3)
        return [(state, 2 * edge / p) for state, p in (first, second)]

    for point in points(result, "cutoff", system, 20):
        before, after = two_steps(point)
        below = np.maximum(before[1], after[1]) < at("cutoff", point)
        rise = at("lyapunov", point, *after) / at("lyapunov", point, *before)
        assert (rise[below] <= 1 + 1e-9).all()
    for point in points(result, "cone", system, 20):
        (before, _), (after, w) = two_steps(point)
        was_inside = (before[0] * at("cone", point, before) > 0) & (w > at("cone_from", point))
        assert (after[0] * at("cone", point, after) > 0)[was_inside].all()
    for point in points(result, "two_cycle", system, 20):
        start = [at(quantity, point) for quantity in result.quantity.values if "cycle" in quantity]
        mirrored, _ = real_step(name, point, start, 3)
        np.testing.assert_allclose(mirrored, np.multiply(start, [-1, -1, 1]), rtol=1e-6)
    cutoff = dynsys.certificate(system, steps=1).cutoff.item()
    assert result.value.sel(quantity="cutoff").item() == pytest.approx(cutoff, rel=1e-11)


def test_a_cutoff_with_no_short_form_is_a_polynomials_first_root():
    system = dynsys.system("adamw", weight_decay=50)
    result = dynsys.formulas(system)
    cutoff = dynsys.certificate(system, steps=1).cutoff.item()
    values = {name: float(value) for name, value in system.parameters.items()}
    w = np.append(np.linspace(0, cutoff, 50)[:-1], cutoff * np.array([1 - 1e-9, 1 + 1e-9]))
    *below, above = row(result, "cutoff_polynomial")[0].at(values | {"w": w})
    assert min(below) > 0 > above


def test_a_root_of_a_cubic_is_given_by_its_polynomial_and_not_called_proved():
    result = found(rules.twice_ascending)
    polynomial, conditions = row(result, "threshold_polynomial")
    assert conditions.plain == "eta = 1/10, rho = 1/20"
    assert polynomial.at({"eta": 0.1, "rho": 0.05, "S": result.threshold}) == pytest.approx(0)
    assert not result.proved.any() and dynsys.verify(result) == []
    assert "formula" not in dynsys.stability(dynsys.system(rules.twice_ascending), steps=1)


def test_a_rounded_constant_is_only_observed():
    result = found(rules.rounded)
    assert row(result, "threshold")[1].plain == "k = 1/2, eta > 0" and not result.proved.any()
    assert "proved" not in [finding.basis for finding in dynsys.findings(result)]


def test_an_array_keeps_its_values_and_the_result_says_so():
    result = dynsys.formulas(dynsys.system(rules.by_layer, curvature=[1, 2]))
    assert row(result, "threshold")[0].plain == "20*(1 + beta)" and result.as_given == "eta"
    assert dynsys.findings(result)[-1].text.endswith("given values throughout: eta.")


def test_sympy_reads_every_name_as_a_symbol():
    sympy = pytest.importorskip("sympy")
    result = found(rules.awkward_names)
    for text in [*result.expression.values, *result.conditions.values]:
        symbols = sympy.sympify(text).free_symbols
        assert {symbol.name for symbol in symbols} == set(Formula(text).symbols)
    values = {sympy.Symbol(k): v for k, v in dynsys.system(rules.awkward_names).parameters.items()}
    assert sympy.sympify(row(result, "threshold")[0].text).subs(values) == 15
    assert result.w_name == "w_" and {"w", "w_"} <= set(row(result, "lyapunov")[0].symbols)
    taken = [*dir(sympy), *dir(__import__("builtins")), *__import__("keyword").kwlist]
    assert [name for name in taken if symbol_text(name) == name] == []


def test_what_has_no_frozen_map_is_declined():
    for name in ("henon", "sam"):
        with pytest.raises(dynsys.NotApplicable):
            dynsys.formulas(dynsys.system(name))


def test_stability_quotes_the_formula():
    result = dynsys.stability(dynsys.system("torch-adam"), steps=1)
    sentence = "As a formula, S* = 2*(1 + beta1)/(eta*(1 - beta1)) wherever eta > 0, 0 ≤ beta1 < 1."
    assert dynsys.proved(sentence) in dynsys.findings(result)
    assert all(check.holds for check in dynsys.verify(result))
    for name, text in [("formula", "38/eta"), ("formula_conditions", "(eta > 0)")]:
        edited = dynsys.stability.summarised(result.assign({name: text}))
        assert not all(check.holds for check in dynsys.verify(edited))


def test_the_report_typesets_them_with_no_network(cli, write, folder):
    rule = "def rule(grad, x, *, 学习率=0.1, script=1.0):\n    return x - 学习率 * script * grad(x)"
    write("mine.py", f"@dynsys.optimizer\n{rule}")
    assert cli("analyze --map heavy-ball -a formulas --out ball").exit_code == 0
    assert cli("verify ball").exit_code == 0
    page = (folder / "ball" / "report.html").read_text(encoding="utf-8")
    set_apart = re.findall(r'<img alt="([^"]*)" src="data:image/svg', page)
    assert r"\frac{2\,(1 + \beta_{1})}{\eta}" in map(html.unescape, set_apart)
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}
    # Letters that the font lacks are shown as text.
    assert cli("analyze --map mine.py:rule -a formulas --out mine").exit_code == 0
    page = (folder / "mine" / "report.html").read_text(encoding="utf-8")
    assert r"<code>\frac{2}{\mathrm{学习率}\,\mathrm{script}}</code>" in page


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("torch.optim:NAdam", "2*(1 + beta1)/((1 - beta1)*(1 + 2*beta1)*lr)"),
        ("optax:optimistic_gradient_descent", "2/((alpha + 2*Symbol('beta'))*learning_rate)"),
    ],
)
def test_the_manuals_table_holds_what_its_study_gives(name, formula, monkeypatch):
    pytest.importorskip(name.partition(":")[0])
    sympy = pytest.importorskip("sympy")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "analyses")
    study = importlib.import_module("formula_table")
    found = study.row_of(name)
    assert sympy.cancel(sympy.sympify(found.expression.item()) - sympy.sympify(formula)) == 0
    assert study.markdown(found.expand_dims("optimizer")) in study.PAGE.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("step", "region"),
    [
        (lambda g, k: np.where(np.abs(g) > k, 3 * g, g), "k > 0"),
        (lambda g, k: np.where(g * g <= k * k, g, 3 * g), "k > 0"),
        (lambda g, k: np.maximum(g, 3 * g - k), "k > 0"),
        (lambda g, k: np.clip(g, -k, k), "k > 0"),
        (lambda g, k: g * np.minimum(1, k / np.linalg.norm(g)), "k > 0"),
        (lambda g, k: np.where(k * np.abs(g) >= 0, g, 3 * g), "k = 1"),
    ],
)
def test_the_region_leaves_out_where_the_least_state_turns_a_switch(step, region):
    @dynsys.optimizer
    def rule(grad, x, *, k=1.0):
        return x - step(grad(x), k)

    formula, conditions = row(found(rule), "threshold")
    assert (formula.text, conditions.plain) == ("2", region)
    wider = Claim("threshold", {"threshold": "2"}, "(k >= 0)", "flip")
    assert not check_claim(found(rule), graph_of(found(rule)), wider, wider)
    small = np.array([1e-9])
    for k in (-1.0, 0.0, 1e-3, 1.0, 5.0):
        assert step(small, k) == small or not conditions.at({"k": k})


def test_a_switch_that_turns_late_has_the_formula_of_its_late_side():
    @dynsys.optimizer
    def rule(grad, x, *, t, eta=0.1, k=0.05):
        return x - eta * grad(x) * np.where(np.abs(grad(x)) < k * t - 1, 1, 3)

    result = found(rule)
    assert result.expression.item() == "2/eta" and "k > 0" in result.conditions.item()


@pytest.mark.parametrize(
    ("keeps", "formula", "region"),
    [
        (1, "20/(1 + 10*eta)", "first = 1/10, keeps = 1, eta ≥ 0"),
        (0.5, "2/eta", "eta > 0, 0 ≤ keeps < 1"),
    ],
)
def test_a_start_that_is_never_forgotten_fixes_its_parameters(keeps, formula, region):
    result = found(rules.drifting, keeps=keeps)
    assert [text.plain for text in row(result, "threshold")] == [formula, region]
    assert all(check.holds for check in dynsys.verify(result))
    claim = Claim("threshold", {"threshold": formula}, row(result, "threshold")[1].text, "flip")
    any_start = claim._replace(
        conditions=claim.conditions.replace("Eq(Symbol('first'), 1/10) & ", "")
    )
    assert check_claim(result, graph_of(result), any_start, any_start) == (keeps < 1)


def test_a_parameter_named_s_is_not_mistaken_for_the_sharpness():
    result = found(rules.awkward_names)
    sentences = [finding.text for finding in dynsys.findings(result)]
    assert "0 < S_ < S* = 2*(1 + beta)/(S*" in sentences[0] and "w_ = 2S_/S*" in sentences[1]


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("Symbol('β1')*Symbol('Λ')/Symbol('λ_2')", r"\frac{\beta_{1}\,\Lambda}{\lambda_{2}}"),
        ("eps + epsilon", r"\mathrm{eps} + \mathrm{epsilon}"),
        ("(beta1 > 0) & (beta_1 < 1)", r"\mathrm{beta1} > 0,\quad \mathrm{beta\_1} < 1"),
        ("w + w_*w__**2", r"w + w'\,w''^{2}"),
        ("(eta < 0) & (0 <= b) & (b < 1)", r"\eta < 0,\quad 0 \leq b < 1"),
    ],
)
def test_latex_keeps_names_and_ranges_apart(text, latex):
    assert Formula(text).latex == latex


def test_a_negative_parameter_is_drawn_over_its_decades():
    @dynsys.optimizer
    def rule(grad, x, *, eta=-0.1):
        return x + eta * grad(x)

    (ax,) = dynsys.plot(found(rule)).axes
    given = ax.transLimits.transform(ax.transScale.transform((-0.1, 20)))
    assert given == pytest.approx([0.5, 0.5], abs=0.01)


def test_the_table_names_a_library_that_does_not_load(monkeypatch, tmp_path):
    (tmp_path / "broken_library.py").write_text("import its_missing_part", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "analyses")
    study = importlib.import_module("study")
    lines = ["gd", "broken_library:One", "broken_library:Two"]
    with pytest.warns(UserWarning, match="broken_library.*its_missing_part") as said:
        assert study.available(lines) == ["gd"]
    assert len(said) == 1
    page = tmp_path / "table.md"
    head = "| name | row |\n| --- | --- |\n"
    kept = "| `broken_library:One` | kept |\n"
    page.write_text(f"{head}| `gd` | old |\n{kept}| `gone` | old |\n", encoding="utf-8")
    study.rewrite_table(page, lines, "| `gd` | new |\n")
    assert page.read_text(encoding="utf-8") == f"{head}| `gd` | new |\n{kept}"
