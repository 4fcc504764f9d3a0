"""The time of each kind of job, through the command line and through Python."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import best_of, header, row

import dynsys

ROOT = Path(__file__).resolve().parents[1]
RELEASED = "9605bc3"
MAIN_JOB = "analyze --map adam"


def timed(line, folder, tree=ROOT, status=0):
    """The seconds and the peak MB of a command, in a new process that imports it from `tree`."""
    environment = os.environ | {
        "DYNSYS_CACHE": f"{folder}/cache-{tree.name}",
        "PYTHONPATH": str(tree),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "dynsys", *line.split()],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL if status else None,
    )
    _, ending, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ending) == status, line
    return time.perf_counter() - began, round(usage.ru_maxrss / 2**10)


def command(name, line, folder, repeats=2, status=0):
    """The last of a few runs."""
    runs = [timed(line, folder, status=status) for _ in range(repeats)]
    row(name, *runs[-1])


def main_job_beside_the_release(folder, repeats=5):
    """The best of a few runs of each, taken in turns."""
    released = Path(folder, RELEASED)
    released.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASED, "dynsys"], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=released, check=True)
    timed(MAIN_JOB, folder, released)  # compiles its kernels
    turns = [(timed(MAIN_JOB, folder), timed(MAIN_JOB, folder, released)) for _ in range(repeats)]
    now, then = map(min, zip(*turns))
    row("The main job", *now)
    row(f"The same at commit {RELEASED}", *then)
    row("The ratio of the two", now[0] / then[0], now[1] / then[1])


def commands():
    header("Command", "Seconds", "Peak MB")
    atlas = "sweep --map adam --over beta2=0:0.999:512 --over beta1=0:0.99:"
    with tempfile.TemporaryDirectory() as folder:
        command("`--help`", "--help", folder)
        command("`list`", "list", folder)
        command("A mistyped map", "analyze --map adma", folder, status=2)
        command("A mistyped analysis", f"{MAIN_JOB} -a orbit", folder, status=2)
        command("A mistyped measure", f"{atlas}512 --measure exponant", folder, status=2)
        command("The main job, compiling", MAIN_JOB, folder, 1)
        main_job_beside_the_release(folder)
        command("The main job, a million steps", f"{MAIN_JOB} --steps 1e6", folder)
        command(
            "`torch-adam` on `mlp`, 20,000 steps",
            "analyze --map torch-adam --loss mlp -p eta=0.01 --steps 20000",
            folder,
        )
        command("`reproduce`", "reproduce", folder)
        command("Adam's atlas, 512 × 512 × 10,000 steps", f"{atlas}512", folder)
        command("The same with ten times the cells", f"{atlas}5120", folder, 1)


def calls():
    from dynsys.engine.runs.simulate import simulate

    def adam(beta1=0.9, beta2=0.999, **others):
        return dynsys.system("adam", beta1=beta1, beta2=beta2, **others)

    def henon(period, **options):
        return dynsys.orbits(dynsys.system("henon"), period=period, **options)

    def mean_w(beta1, beta2):
        return dynsys.sweep(
            adam(), {"beta1": f"{beta1}:128", "beta2": f"{beta2}:128"}, "w_mean", steps=20_000
        )

    lessard = dynsys.system("heavy-ball", loss="lessard", eta="1/9", beta1="4/9")
    jobs = {
        "Ten million steps of Adam, recorded, in the kernel": lambda: simulate(adam(), 10**7),
        "The same through `trajectory`": lambda: dynsys.trajectory(adam(), steps=10**7),
        "Adam on (x − 1)²/2, precision raised by itself": lambda: dynsys.trajectory(adam(center=1)),
        "The four-cycles at ε = 1e-8, found and proved": lambda: dynsys.orbits(
            adam(0.5, 0.2, eta=1)
        ),
        "A searched certificate at betas (0.9, 0.999)": lambda: dynsys.certificate(
            adam(), search=True
        ),
        "Shooting: 40 digits and 200 steps": lambda: dynsys.cones(
            adam(0.5, 0.9, eta=1, eps="1/12"), shoot=True, init={"x": 0.04, "v": 0.0025}
        ),
        "Hénon, period 16, without proofs": lambda: henon(16, prove=False),
        "Hénon, periods 1 to 20, proved": lambda: [henon(period) for period in range(1, 21)],
        "Hénon, period 8, proved complete": lambda: henon(
            8, box={"x": (-2, 2), "y": (-2, 2)}, exhaustive=True
        ),
        "The logistic map's first five doublings": lambda: dynsys.continuation(
            dynsys.system("logistic", r=2.9), span=(2.5, 3.6), doublings=4
        ),
        "The four-cycle around its fold in ε": lambda: dynsys.continuation(
            adam(0.5, 0.2, eta=1), parameter="eps", span=(0, 0.06), period=4
        ),
        "Adam's two-cycle through its loss of stability": lambda: dynsys.continuation(
            adam(eta=1), parameter="eps", span=(0, 0.03), period=2
        ),
        "Basins of Lessard's example, 500 × 500": lambda: dynsys.basins(
            lessard, over={"x": "-5:5:500", "m": "-50:50:500"}
        ),
        "`exponents`, Adam in 10 dimensions": lambda: dynsys.exponents(
            adam(curvature=list(range(1, 11)))
        ),
        "Hénon's spectrum, a million steps": lambda: dynsys.exponents(
            dynsys.system("henon"), steps=10**6
        ),
        "Mean w, 128 × 128 × 20,000 steps, no cell leaves float64's range": lambda: mean_w(
            "0.5:0.95", "0.9:0.99"
        ),
        "The same, every cell leaves it": lambda: mean_w("0.1:0.6", "0.998:0.999"),
    }
    header("Call", "Seconds")
    for name, job in jobs.items():
        row(name, best_of(job, 2)[0])


if __name__ == "__main__":
    commands()
    calls()
