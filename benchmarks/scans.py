"""`dynsys.scan` against the loops that a user would write: `python benchmarks/scans.py`.

Each figure is from a new process, and counts from just after its imports to the last value, so it
includes starting the workers. The comparison with joblib needs `pip install joblib`.
"""

import multiprocessing
import resource
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import xarray as xr
from timing import header, row

import dynsys.api


@dynsys.analysis
def busy(system, *, seconds):
    """A cell that holds the GIL for a set time."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return xr.Dataset({"cutoff": float(system.parameters["beta1"]), "verdict": "none"})


# The analysis, its options, and the side of a square grid.
JOBS = {
    "4 cells of 3 ms": ("busy", {"seconds": 0.003}, 2),
    "30 × 30 cells of 3 ms": ("busy", {"seconds": 0.003}, 30),
    "100 × 100 empty cells": ("busy", {"seconds": 0}, 100),
    "12 × 12 certificates": ("certificate", {"steps": 10}, 12),
}


def analysis_named(name):
    return busy if name == "busy" else getattr(dynsys, name)


def one_cell(name, options, beta1, beta2):
    result = analysis_named(name)(dynsys.system("adam", beta1=beta1, beta2=beta2), **options)
    return result["cutoff"].item(), result["verdict"].item()


def cells(name, options, betas):
    return [(name, options, beta1, beta2) for beta1 in betas for beta2 in betas]


def with_scan(name, options, betas):
    grid = {"beta1": betas, "beta2": betas}
    found = dynsys.scan(analysis_named(name), dynsys.system("adam"), grid, **options)
    return list(zip(found["cutoff"].values.flat, found["verdict"].values.flat))


def with_a_loop(*job):
    return [one_cell(*cell) for cell in cells(*job)]


def with_a_pool(*job):
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.starmap(one_cell, cells(*job))


def with_joblib(*job):
    from joblib import Parallel, delayed

    return Parallel(-1)(delayed(one_cell)(*cell) for cell in cells(*job))


WAYS = {"scan": with_scan, "loop": with_a_loop, "forked Pool": with_a_pool, "joblib": with_joblib}


def measure(way, job):
    """Prints the time, the processor's time over all processes, and a sum of the answers."""
    import psutil

    def spent():
        living = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + living

    name, options, side = JOBS[job]
    xr.Dataset({"imports": 0})
    before = spent()
    began = time.perf_counter()
    found = WAYS[way](name, options, np.linspace(0.1, 0.9, side).tolist())
    print(time.perf_counter() - began, spent() - before, np.nansum([pair[0] for pair in found]))


def main():
    ways = [way for way in WAYS if way != "joblib" or find_spec("joblib")]
    header("Seconds (of the processors)", *ways)
    for job in JOBS:
        printed = [subprocess.check_output([sys.executable, __file__, way, job]) for way in ways]
        figures = [list(map(float, each.split())) for each in printed]
        assert len({total for _, _, total in figures}) == 1, "the answers differ"
        row(job, *(f"{wall:.2f} ({spent:.2f})" for wall, spent, _ in figures))


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
