import os
import signal
import threading
import time

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from helpers import adam

import dynsys

LONG = (
    "sweep --map henon --over a=1:1.4:192 --over b=0.1:0.3:64 --measure exponent --steps 1000000 "
    "--chunk 512 --out run"
)


def wait_for_a_chunk(folder, running):
    while not list(folder.glob("run/sweep.zarr/status/0*")):
        assert running.poll() is None
        time.sleep(0.005)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_resumes_to_the_same_result(process, folder, cli, how):
    running = process(LONG)
    wait_for_a_chunk(folder, running)
    running.send_signal(how)
    assert (
        running.wait(20) == (130 if how == signal.SIGINT else -9)
        and "Traceback" not in running.stderr.read()
    )
    assert "unfinished" in cli("show run").stderr
    first = next(folder.glob("run/sweep.zarr/status/0*"))
    written = first.stat().st_mtime_ns
    assert "other settings" in cli(LONG.replace("1000000", "999999")).stderr
    assert cli(LONG.replace("512", "64")).exit_code == 0 and first.stat().st_mtime_ns == written
    expected = dynsys.sweep(
        dynsys.system("henon"), {"a": "1:1.4:192", "b": [0.1, 0.3]}, "exponent", steps=10**6
    )
    xr.testing.assert_equal(dynsys.load("run").sel(b=expected.b), expected)


def test_a_stored_sweep_is_the_one_in_memory_and_plain_xarray_opens_it(folder):
    job = (
        adam(),
        {"beta1": "0:0.9:7", "beta2": [0.5, 0.9]},
        ["behaviour", "spectrum", "transitions", "burst"],
    )
    expected = dynsys.sweep(*job, steps=500)
    xr.testing.assert_equal(dynsys.sweep(*job, steps=500, out="run", chunk=4), expected)
    xr.testing.assert_equal(xr.open_zarr("run/sweep.zarr", chunks=None), expected)
    dynsys.save(dynsys.load("run"), "copy.nc")
    xr.testing.assert_equal(dynsys.load("copy.nc"), expected)
    with pytest.raises(dynsys.InputError, match="other settings"):
        dynsys.sweep(*job, steps=600, out="run")
    assert "600" in dynsys.sweep(*job, steps=600, out="run", overwrite=True).attrs["options"]


def test_an_edited_rule_does_not_resume_an_old_sweep(folder):
    def run(factor):
        return dynsys.sweep(
            dynsys.system(dynsys.discrete_map(x=1)(lambda x: factor * x)),
            {"x": [1]},
            "exponent",
            out="run",
        )

    assert run(0.5).exponent[0] == pytest.approx(np.log(0.5))
    with pytest.raises(dynsys.InputError, match="the rule or the grid"):
        run(0.6)


@pytest.mark.slow
def test_a_cluster_survives_the_death_of_a_worker(folder, cli, write):
    write(
        "mine.py", "@dynsys.discrete_map(x=0.3)\ndef rule(x, *, r=3.0):\n    return r * x * (1 - x)"
    )
    job = dynsys.system("mine.py:rule"), {"r": "3:4:4096"}, ["exponent", {"mean": lambda x: x}]
    expected = dynsys.sweep(*job, steps=10**6)
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        victim, killed = next(iter(client.run(os.getpid).values())), []

        def kill():
            while not list(folder.glob("run/sweep.zarr/status/[0-9]*")):
                time.sleep(0.002)
            os.kill(victim, signal.SIGKILL)
            killed.append(len(list(folder.glob("run/sweep.zarr/status/[0-9]*"))))

        threading.Thread(target=kill, daemon=True).start()
        found = dynsys.sweep(*job, steps=10**6, client=client, out="run", chunk=128)
        assert 0 < killed[0] < 32
        xr.testing.assert_equal(found, expected)
        assert (
            cli(
                f"sweep --map mine.py:rule --over r=3:4:8 --scheduler {cluster.scheduler_address}"
            ).exit_code
            == 0
        )


def small_sweep(**options):
    return dynsys.sweep(
        dynsys.system("logistic"), {"r": "2.5:4.5:12"}, "exponent", out="run", chunk=3, **options
    )


def test_a_grid_too_large_for_the_disk_leaves_the_old_sweep_whole(folder):
    before = small_sweep().load()
    huge = dict.fromkeys(["r", "x"], "0:1:1000000")
    with pytest.raises(dynsys.InputError, match="disk"):
        dynsys.sweep(dynsys.system("logistic"), huge, "exponent", out="run", overwrite=True)
    xr.testing.assert_identical(dynsys.load("run"), before)


@pytest.mark.parametrize("chunk", ["exponent/1", "exponent/3", "status/0"])
@pytest.mark.parametrize("damage", [os.remove, lambda file: os.truncate(file, 0)])
def test_a_damaged_chunk_is_reported_and_then_repaired(folder, chunk, damage):
    before = small_sweep().load()
    damage(f"run/sweep.zarr/{chunk}")
    with pytest.raises(dynsys.InputError, match=chunk):
        dynsys.load("run")
    xr.testing.assert_identical(small_sweep(), before)
