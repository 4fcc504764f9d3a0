import json
import math
from fractions import Fraction

import numpy as np
import pytest
import xarray as xr

import dynsys
from dynsys.sweeps.scans import evidence


@dynsys.analysis
def echo(system, *, scale=1.0, word="plain", over=None):
    """The system and the options, as they arrived."""
    return xr.Dataset(
        {
            "about": json.dumps([repr(system), list(map(str, system.state)), system.t]),
            "total": scale * float(sum(system.state)),
            "said": f"{word} {over}",
        }
    )


def texts(result):
    return " ".join(text for _, text in dynsys.findings(result))


@pytest.mark.parametrize(
    ("name", "options"),
    [("certificate", {"steps": 10}), ("stability", {"steps": 5}), ("trajectory", {"steps": 400})],
)
def test_a_cell_equals_the_single_call(name, options):
    fixed = {"beta2": 0.5, "eta": 0.1}
    grid = {"beta1": "0:2/3:3", "x": [0.5, 2]}
    found = dynsys.scan(name, dynsys.system("adam", **fixed), grid, **options)
    for k, beta1 in enumerate(["0", "1/3", "2/3"]):
        system = dynsys.system("adam", beta1=beta1, **fixed)
        single = getattr(dynsys, name)(system, init={"x": 2}, **options)
        scalars = [key for key, variable in single.data_vars.items() if not variable.ndim]
        assert "status" in scalars
        for key in scalars:
            np.testing.assert_array_equal(found[key].values[k, 1], single[key].values)


def test_thresholds_are_the_closed_form_and_a_cell_out_of_range_says_so():
    beta1 = np.array([-0.5, 0, 0.5, 0.9, 1])
    found = dynsys.scan(dynsys.stability, dynsys.system("adam", eta=0.5), {"b1": beta1}, steps=1)
    inside = beta1[1:-1]
    np.testing.assert_allclose(found.threshold[1:-1], 4 * (1 + inside) / (1 - inside))
    assert found.status.values.tolist() == ["invalid", "ok", "ok", "ok", "invalid"]
    assert found.threshold_proved.values.tolist() == [False, True, True, True, False]
    assert np.isnan(found.threshold[[0, -1]]).all() and "[0, 1)" in found.reason.values[-1]
    assert all(basis != "proved" for basis, _ in [*dynsys.findings(found), *dynsys.overview(found)])


def test_headline_numbers_that_are_not_single_values_are_gathered():
    logistic = dynsys.system("logistic")
    found = dynsys.scan("exponents", logistic, {"r": [2.5, 4.5]}, steps=400, workers=0)
    assert found.exponent.sel(r=2.5, mode=0) == pytest.approx(math.log(0.5))
    assert found.status.values.tolist() == ["ok", "diverged"] and found.answered.all()
    # The 2-cycle is born at r = 3.
    found = dynsys.scan("orbits", logistic, {"r": [2.9, 3.1]}, period=2, starts=200, workers=0)
    assert found.orbit_count.values.tolist() == [2, 3]
    np.testing.assert_array_equal(found.period, [[1, 1, np.nan], [1, 1, 2]])


@dynsys.discrete_map(x=lambda size, first: [first] * size, y=1)
def shaped(x, y, *, size: int = 2, first=0.5, flip=False, kind="a", gains=(1, 2)):
    return x, y


@pytest.mark.parametrize(
    ("axis", "given", "last"),
    [
        ("size", "1:100:3:log", {"size": 100}),
        ("first", [0.1, 2 / 3], {"first": "2/3"}),
        ("flip", "no,yes", {"flip": True}),
        ("kind", "[a,b]", {"kind": "b"}),
        ("gains", [[1, 1], [3, 4]], {"gains": [3, 4]}),
        ("gains", [0, 7], {"gains": [7, 7]}),
        ("gains[1]", [0, 7], {"gains": [1, 7]}),
    ],
)
def test_an_axis_of_any_form_makes_the_system_that_a_user_would(axis, given, last):
    start = {"y": 3, "t": 5}
    found = dynsys.scan(echo, dynsys.system(shaped), {axis: given}, init=start, workers=0)
    assert found.about.values[-1] == echo(dynsys.system(shaped, **last).starting_at(start)).about


def test_starts_that_were_given_stay_and_entries_and_options_vary():
    system = dynsys.system(shaped).starting_at({"x": 10})
    grid = {"first": [1, 2], "size": [3], "x[0]": [100], "scale": "1:2:2", "word": ["u", "v"]}
    found = dynsys.scan(echo, system, grid, options={"over": "there"}, workers=0)
    assert found.total.squeeze().values.tolist() == [[[121, 121], [242, 242]]] * 2
    assert found.said.values.flat[1] == "v there"


@dynsys.analysis
def ragged(system):
    r = int(system.parameters["r"])
    quantities = ["threshold", "cutoff"][2 - r :]
    variables = {
        "r": r,
        "status": 7 * r,
        "mixed": "none" * 20 if r == 1 else 1.5,
        "a/b": Fraction(1, 4),
        "z": 1j * r,
        "expression": ("quantity", [f"{name}{r}" for name in quantities]),
        "long": ("t", np.arange(5.0) * r),
    }
    return xr.Dataset(variables | ({"only": 3} if r == 2 else {}), {"quantity": quantities})


def test_cells_may_return_different_variables_and_all_survive_storage(folder):
    found = dynsys.scan(ragged, dynsys.system("logistic"), {"r": [1, 2]}, out="run", workers=0)
    assert {
        name: variable.values.tolist() for name, variable in found.drop_vars("only").items()
    } == {
        "own_r": [1, 2],
        "own_status": [7, 14],
        "mixed": ["none" * 20, "1.5"],
        "a_b": [0.25, 0.25],
        "z": [1j, 2j],
        "expression": [["cutoff1", ""], ["cutoff2", "threshold2"]],
        "status": ["ok", "ok"],
        "reason": ["", ""],
        "answered": [True, True],
    }
    np.testing.assert_array_equal(found.only, [np.nan, 3])
    assert "only is 3, in the 1 cell with one" in texts(found)
    xr.testing.assert_equal(xr.open_zarr("run/scan.zarr", chunks=None), found)
    assert dynsys.plot(dynsys.load("run")).axes
    xr.testing.assert_equal(dynsys.load(dynsys.save(dynsys.load("run"), "copy.nc")), found)


def test_measures_choose_what_is_kept():
    measure = ["long.max", "long", {"second": lambda result: result.long[1]}, "only"]
    found = dynsys.scan(
        ragged, dynsys.system("logistic"), {"r": [1, 2]}, measure=measure, workers=0
    )
    assert found.long_max.values.tolist() == [4, 8] and found.second.values.tolist() == [1, 2]
    assert found.long.dims == ("r", "t") and "mixed" not in found and "only" in found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stpes": 3}, "did you mean 'steps'"),
        ({"steps": "many"}, "steps must be a number"),
        ({"over": {"etta": [1]}}, "did you mean 'eta'"),
        ({"over": {"eta": [1], "lr": [2]}}, "the same thing"),
        ({"over": {"beta1": [1, 2]}}, r"beta1 must lie in \[0, 1\)"),
        ({"over": {"eta": "1:2"}}, "malformed"),
        ({"over": {"steps": [1, 2]}}, "given twice"),
        ({"over": {"eta": "1:2:2000", "x": "0:1:2000"}}, "at most 1,000,000 cells"),
        ({"measure": "treshold"}, "did you mean 'threshold'"),
        ({"measure": "w.biggest"}, "unknown reduction"),
        ({"measure": lambda result: 0}, "give the measure a name"),
        ({"timeout": 1, "workers": 0}, "cannot be stopped"),
        ({"timeout": 0}, "above 0"),
    ],
)
def test_a_mistake_is_refused_at_once_and_leaves_no_store(folder, arguments, message):
    arguments = {"over": {"eta": "0.1:1:20000"}, "steps": 1, "workers": 0} | arguments
    with pytest.raises(dynsys.InputError, match=message):
        dynsys.scan("stability", dynsys.system("adam"), out="run", **arguments)
    assert not (folder / "run/scan.zarr").exists()


def test_bad_input_in_only_some_cells_is_their_own_failure():
    found = dynsys.scan("trajectory", dynsys.system("gd"), {"steps": [-2, -1, 3]}, workers=0)
    assert found.status.values.tolist() == ["failed", "failed", "ok"]


@pytest.fixture(scope="module")
def certified():
    grid = {"beta1": [0.25, 0.5, 1], "eps": [0, 1]}
    return dynsys.scan("certificate", dynsys.system("adam"), grid, steps=2, workers=0)


def rejections(result):
    return " ".join(claim for claim, holds in dynsys.verify(result) if not holds)


def test_verify_rechecks_every_cell(certified, folder):
    loaded = dynsys.load(dynsys.save(certified, "scan.nc"))
    assert not rejections(loaded) and "in 4 cells" in dynsys.verify(loaded)[0].claim


@pytest.mark.parametrize(("name", "value"), [("cutoff", 2.5), ("verdict", "proved")])
def test_verify_rejects_a_value_that_no_cell_gave(certified, name, value):
    forged = certified.copy(deep=True)
    forged[name][2, 0] = value
    assert "values are those of its cells" in rejections(forged)


def test_verify_rejects_a_false_proof_and_another_cells(certified):
    forged = certified.copy(deep=True)
    own = evidence.unpacked(forged.evidence.values[0, 0])
    forged.evidence[0, 0] = evidence.packed(own.assign(weight=-own.weight), math.inf)
    assert "at beta1 = 0.25, eps = 0" in rejections(forged)
    assert "is this cell's" in rejections(certified.assign_coords(beta1=[0.25, 0.75, 1]))


def test_verify_rejects_proofs_that_were_not_kept():
    found = dynsys.scan("stability", dynsys.system("gd"), {"eta": [1]}, steps=1, proofs=False)
    assert "were kept" in rejections(found) and "not kept" in texts(found)


@pytest.mark.parametrize(
    ("grid", "panels", "lines"),
    [
        ({"first": [1, 2, 3]}, 2, 1),
        ({"flip": [False, True], "first": [1, 2, 3]}, 2, 2),
        ({"y": "0:1:4", "first": "1:9:3:log"}, 2, 0),
        ({"y": "0:1:4", "first": "1:9:3:log", "size": [1, 2, 3, 4], "kind": "a,b"}, 6, 0),
    ],
)
def test_the_picture_follows_the_grid(grid, panels, lines):
    measure = ["total", {"side": lambda result: "high" if result.total > 4 else "low"}]
    found = dynsys.scan(echo, dynsys.system(shaped), grid, measure=measure, workers=0)
    axes = dynsys.plot(found).axes
    assert len(axes) == panels and len(axes[-1].lines) == lines
    assert [text.get_text() for text in axes[0].get_legend().get_texts()] == ["high", "low"]
    if lines:
        assert axes[-1].lines[0].get_ydata().tolist() == [3, 5, 7]


def test_a_start_that_the_loss_makes_follows_its_parameters():
    found = dynsys.scan(echo, dynsys.system("gd"), {"centre": [0, 5]}, workers=0)
    assert found.total.values.tolist() == [1, 6]
    assert dynsys.plot(found).get_suptitle().startswith("scan of echo: gd on quadratic")
    assert "center" not in dynsys.plot(found).get_suptitle()


def test_a_switch_of_an_imported_optimizer_may_change_its_states():
    torch = pytest.importorskip("torch")
    grid = {"amsgrad": "false,true", "lr": [0.5, 0.25]}
    measure = {"states": lambda run: len(json.loads(run.attrs["states"])), "x": "x.last"}
    adam = dynsys.system(torch.optim.Adam, eps=0)
    found = dynsys.scan("trajectory", adam, grid, steps=1, measure=measure, workers=0)
    assert found["states"].values.tolist() == [[3, 3], [4, 4]]
    np.testing.assert_allclose(found.x, [[0.5, 0.75]] * 2)  # Adam's first step is lr long
