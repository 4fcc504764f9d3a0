import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import adam, verified

import dynsys

GUARDS = Path(__file__).parents[1] / "format1"
KINDS = (
    "trajectory stability certificate orbits cones regimes exponents passages continuation "
    "basins sweep"
)


@pytest.mark.parametrize(
    "make",
    [
        dynsys.orbits,
        dynsys.regimes,
        dynsys.certificate,
        lambda system: dynsys.orbits(system, period=3),
    ],
)
def test_results_survive_saving(folder, make):
    result = make(adam(0.5, 0.2, eta="1/12", eps=0))
    result.attrs |= {
        "flag": True,
        "nothing": None,
        "nested": {"a": [1, 2]},
        "list": [1],
        "empty": "",
    }
    loaded = dynsys.load(dynsys.save(result, "sub folder/résultat.nc"))
    xr.testing.assert_identical(loaded, result)
    assert loaded.attrs["flag"] is True and '"1/12"' in loaded.attrs["parameters"]
    assert all(
        loaded[name].dtype == v.dtype
        for name, v in result.data_vars.items()
        if v.dtype.kind in "bcf"
    )


def test_a_failed_write_leaves_the_earlier_file_whole(folder, monkeypatch):
    result = dynsys.trajectory(adam(), steps=5)
    dynsys.save(result, "a.nc")
    with pytest.raises(dynsys.InputError, match="exists already"):
        dynsys.save(result.isel(t=[0]), "a.nc")

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dynsys.InputError, match="No space"):
        dynsys.save(result.isel(t=[0]), "a.nc", overwrite=True)
    assert os.listdir() == ["a.nc"] and dynsys.load("a.nc").sizes["t"] == 6


def test_files_that_are_not_results(folder):
    whole = dynsys.save(dynsys.trajectory(adam(), steps=5), "whole.nc").read_bytes()
    (folder / "cut.nc").write_bytes(whole[: len(whole) // 2])
    (folder / "text.nc").write_text("hello")
    xr.Dataset({"a": 1}).to_netcdf("foreign.nc")
    xr.Dataset(attrs={"format_version": 2, "dynsys_version": "9"}).to_netcdf("newer.nc")
    for name, cause in {
        "cut": "cut short",
        "text": "not a dynsys",
        "foreign": "not a dynsys",
        "newer": "upgrade",
    }.items():
        with pytest.raises(dynsys.InputError, match=cause):
            dynsys.load(f"{name}.nc")


@pytest.mark.parametrize("path", sorted(GUARDS.iterdir()), ids=lambda path: path.name)
def test_results_of_format_1_still_open(path, cli):
    """These files were written by the first release. Never regenerate them."""
    result = dynsys.load(path)
    assert (
        result.attrs["format_version"] == 1 and dynsys.findings(result) and dynsys.plot(result).axes
    )
    assert cli("show", path).exit_code == 0
    if result.attrs["analysis"] in ("orbits", "certificate", "stability", "cones"):
        assert verified(result) == ("false" not in path.name)


def test_a_sweep_that_the_first_release_began_is_finished(folder):
    shutil.copytree(GUARDS / "chunks.zarr", "run.zarr")
    for chunk in ("status/2", "exponent/2", "status/3"):
        os.remove(f"run.zarr/{chunk}")
    kept = os.stat("run.zarr/exponent/1").st_mtime_ns
    job = dynsys.system("logistic"), {"r": "2.5:4.5:12"}, "exponent"
    xr.testing.assert_allclose(dynsys.sweep(*job, out="run.zarr"), dynsys.sweep(*job))
    assert os.stat("run.zarr/exponent/1").st_mtime_ns == kept


def test_the_guards_cover_every_kind_and_hold_their_values():
    assert {dynsys.load(path).attrs["analysis"] for path in GUARDS.iterdir()} >= set(KINDS.split())
    assert dynsys.load(GUARDS / "orbits.nc").multiplier[1, 0] == pytest.approx(
        -0.655582768 + 0.346386899j
    )
    assert list(dynsys.load(GUARDS / "sweep.zarr").behaviour) == ["periodic", "diverged"]
    assert dynsys.load(GUARDS / "exponents.nc").exponent.sum() == pytest.approx(np.log(0.3))
