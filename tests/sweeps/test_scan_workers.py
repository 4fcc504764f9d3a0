import json
import os
import signal
import subprocess
import sys
import time
import types

import numpy as np
import psutil
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import dynsys
from dynsys.sweeps.scans import processes

# JAX warns of any fork once other tests have used it.
pytestmark = pytest.mark.filterwarnings("ignore:os.fork:RuntimeWarning")

UNRULY = """
import os, time, xarray as xr
from beside import FACTOR

@dynsys.discrete_map(x=0.3)
def rule(x, *, r=1):
    return FACTOR * r * x

@dynsys.analysis
def unruly(system):
    r = system.parameters["r"]
    print("in a cell")
    if r == 1:
        os._exit(3)
    if r == 2:
        time.sleep(60)
    if r == 3:
        return 1 / 0
    if r == 4:
        raise dynsys.NotApplicable("r is 4")
    return xr.Dataset({"next": float(system.definition(1, r=r)), "process": os.getpid()})
"""
STATUSES = ["ok", "crashed", "timeout", "failed", "declined", "ok", "ok"]


@pytest.fixture
def unruly(write, monkeypatch):
    monkeypatch.delitem(sys.modules, "beside", raising=False)
    write("beside.py", "FACTOR = 10")
    write("mine.py", UNRULY)
    return "mine.py:unruly", dynsys.system("mine.py:rule")


@pytest.fixture(autouse=True)
def forking(monkeypatch):
    """Other tests may have loaded JAX, which these do not use."""
    monkeypatch.setattr(processes, "can_fork", lambda: sys.platform == "linux")


def children():
    return set(psutil.Process().children())


def test_a_cell_that_dies_hangs_or_fails_spoils_no_other(unruly):
    before = children()
    found = dynsys.scan(*unruly, {"r": range(7)}, timeout=1, workers=2)
    assert found.status.values.tolist() == STATUSES
    assert found["next"].dropna("r").values.tolist() == [0, 50, 60]
    assert os.getpid() not in found.process and children() <= before
    for r, words in enumerate(["status 3", "1 s", "(`return 1 / 0`)", "r is 4"], 1):
        assert words in found.reason.values[r]


def test_a_cluster_needs_none_of_the_users_files_and_loses_no_worker(unruly):
    with (
        LocalCluster(
            n_workers=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            threads_per_worker=1,
        ) as cluster,
        Client(cluster) as client,
    ):
        before = children()
        found = dynsys.scan(*unruly, {"r": [5, 3, 6, 1]}, client=client)
        assert children() <= before
    assert found.status.values.tolist() == ["ok", "failed", "ok", "crashed"]
    assert found["next"].dropna("r").values.tolist() == [50, 60]


def test_a_script_needs_no_guard_where_workers_start_afresh(write):
    script = write(
        "script.py",
        """
        import threading, xarray as xr
        print("started")
        @dynsys.analysis
        def paper(system):
            print("in a cell")
            return xr.Dataset({"cutoff": dynsys.certificate(system, steps=1).paper_cutoff})
        adam = dynsys.system("adam", beta1=0.5, beta2=0.5)
        def run():  # beside another thread, a scan does not fork
            found = dynsys.scan(paper, adam, {"eta": [1]})
            print(found.cutoff.item())
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
        """,
    )
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True)
    started, cutoff = ended.stdout.split()
    assert started == "started" and ended.stderr == "in a cell\n"
    assert float(cutoff) == pytest.approx(4 - 2 * 2**0.5)


def test_without_a_fork_small_scans_and_what_cannot_be_sent_run_here(monkeypatch):
    monkeypatch.setattr(processes, "can_fork", lambda: False)
    monkeypatch.setattr(processes, "spawned", None)
    found = dynsys.scan("trajectory", dynsys.system("gd"), {"eta": [1]}, steps=1)
    assert found.status.item() == "ok"
    counter = (k for k in range(9))
    counting = dynsys.analysis(lambda system: xr.Dataset({"call": next(counter)}))
    with pytest.warns(UserWarning, match="one core"):
        found = dynsys.scan(counting, dynsys.system("gd"), {"eta": [1, 2]})
    assert found.call.values.tolist() == [0, 1]


def test_slow_cells_that_lie_together_are_shared_out():
    @dynsys.analysis
    def uneven(system):
        time.sleep(0.3 * (system.parameters["r"] in (1, 2)))
        return xr.Dataset({"process": os.getpid(), "r": float(system.parameters["r"])})

    found = dynsys.scan(uneven, dynsys.system("logistic"), {"r": range(100)}, workers=2)
    assert found.own_r.values.tolist() == list(range(100)) and len(set(found.process.values)) == 2


SLOW = """
import os, time, xarray as xr
GAIN = 2
@dynsys.analysis
def slow(system):
    r = int(system.parameters["r"])
    with open("calls", "a") as log:
        print(r, os.getpid(), file=log)
    if not os.path.exists("quick"):
        time.sleep({3: 1.1, 5: 60}.get(r, 0))
    return xr.Dataset({"value": GAIN * r})
"""
COMMAND = "scan --map logistic -a slow.py --over r=0:7:8 --workers 1 --out run"


def calls(folder):
    log = folder / "calls"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


@pytest.mark.parametrize(("how", "kept"), [(signal.SIGINT, 5), (signal.SIGKILL, 4)])
def test_a_stopped_scan_leaves_no_worker_and_resumes(process, folder, cli, write, how, kept):
    write("slow.py", SLOW)
    running = process(COMMAND)
    while len(calls(folder)) < 6 or not list(folder.glob("run/scan.zarr/.cells/record/0")):
        assert running.poll() is None
        time.sleep(0.02)
    worker = psutil.Process(int(calls(folder)[-1][1]))
    time.sleep(0.1)
    running.send_signal(how)
    assert running.wait(20) == (130 if how == signal.SIGINT else -9)
    assert "Traceback" not in running.stderr.read()  # which ends only once the worker has
    assert "unfinished scan" in cli("show run").stderr
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    (folder / "quick").touch()
    assert cli(COMMAND).exit_code == 0
    assert [int(r) for r, _ in calls(folder)[6:]] == list(range(kept, 8))
    assert dynsys.load("run").value.values.tolist() == list(range(0, 16, 2))


def test_a_store_is_repaired_and_is_not_finished_by_other_code(folder, write):
    def run(**options):
        return dynsys.scan(
            "slow.py", dynsys.system("logistic"), {"r": [5, 6]}, out="run", **options
        )

    write("slow.py", SLOW)
    assert run(timeout=1).status.values.tolist() == ["timeout", "ok"]
    (folder / "quick").touch()
    assert run().value.values.tolist() == [10, 12] and len(calls(folder)) == 3
    os.remove("run/scan.zarr/value/0")
    with pytest.raises(dynsys.InputError, match="value/0"):
        dynsys.load("run")
    run()
    assert dynsys.load("run").value.values.tolist() == [10, 12] and len(calls(folder)) == 3
    write("slow.py", SLOW.replace("GAIN = 2", "GAIN = 3"))
    with pytest.raises(dynsys.InputError, match="other settings"):
        run()
    with pytest.raises(dynsys.InputError, match="did you mean 'value'"):
        run(overwrite=True, measure="valeu")
    assert dynsys.load("run").value.values.tolist() == [10, 12]
    assert run(overwrite=True).value.values.tolist() == [15, 18]


def test_the_command_writes_a_report_that_can_be_verified_and_repeated(cli, folder):
    line = "scan --map heavy-ball -p eta=1 -a stability --over beta1=0:1:3 --set steps=2 --proofs"
    printed = json.loads(cli(f"{line} --out run --json").stdout)["analyses"]["scan"]["values"]
    assert printed["threshold"] == [2, 3, None] and "evidence" not in printed
    page = (folder / "run/report.html").read_text(encoding="utf-8")
    assert "must lie in" in page and "data:image/png" in page
    assert cli("verify run").exit_code == 0
    assert sorted(dynsys.load("run").attrs["command"].split()[1:]) == sorted(line.split())
    refused = cli(line.replace("steps=2", "steps=0"))
    assert refused.exit_code == 2 and not list(folder.glob("results/*"))


@pytest.mark.parametrize(
    "read",
    [
        lambda k: k,
        lambda k: {"a": [k]},
        lambda k: xr.DataArray([k]),
        lambda k: lambda: k,
        lambda k: types.SimpleNamespace(k=k),
        lambda k: [np.sin, np.arctan][k - 1],
    ],
)
def test_a_store_knows_what_an_analysis_reads(folder, read):
    def run(value):
        reading = dynsys.analysis(lambda system: xr.Dataset({"kind": type(value).__name__}))
        return dynsys.scan(reading, dynsys.system("gd"), {"eta": [1]}, out="run", workers=0)

    xr.testing.assert_identical(run(read(1)), run(read(1)))
    with pytest.raises(dynsys.InputError, match="what it reads"):
        run(read(2))
