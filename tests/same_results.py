"""Compares this tree's results with another commit's, on runs that cover every analysis.

    python tests/same_results.py COMMIT

Run it after a change that should alter no result. It prints each value or sentence that differs,
and exits with 1 if there is one. Variables that only this tree has are not compared.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
TOLERANCE = 1e-11


def cases():
    import dynsys as d

    @d.optimizer(m=0.0, v=0.0)
    def warmed(grad, x, m, v, *, t, eta=0.05, beta1=0.8):
        g = np.clip(grad(x), -0.8, 0.8)
        m, v = beta1 * m + (1 - beta1) * g, 0.99 * v + 0.01 * g * g
        return x - eta * np.minimum(t / 50, 1) * m / d.preconditioner(np.sqrt(v) + 1e-6), m, v

    @d.optimizer
    def alternating(grad, x, *, t, eta=0.5):
        return x - np.where(t % 2 == 0, 0.1, eta) * grad(x)

    @d.optimizer(m=0.0)
    def layered(grad, x, m, *, eta=0.3):
        m = 0.5 * m + grad(x) + 0.01 * x
        return x - eta * np.array([1, 0.5, 0.25]) * m, m

    dense = [[2, 1, 0], [1, 3, 1], [0, 1, 4]]
    cycling = d.system("adam", beta1=0.5, beta2=0.2, eta=1, eps=0)
    systems = {
        "adam": d.system("adam", beta2=0.99),
        "cycling": cycling,
        "safe": d.system("adam", eps=0.01),
        "rmsprop": d.system("rmsprop", beta2=0.9, eta=0.1),
        "torch-adam": d.system("torch-adam", loss="double-well", lr=0.05),
        "adamw": d.system("adamw", curvature=[[2, 1], [1, 3]], beta2=0.9),
        "heavy-ball": d.system("heavy-ball", curvature=[1, 4]),
        "lion": d.system("lion"),
        "warmed": d.system(warmed),
        "alternating": d.system(alternating),
        "layered": d.system(layered, curvature=dense),
        "henon": d.system("henon"),
        "logistic": d.system("logistic"),
        "standard": d.system("standard"),
    }
    along = (d.trajectory, d.stability, d.certificate, d.cones, d.regimes, d.passages, d.exponents)
    for name, system in systems.items():
        for analysis in along:
            yield f"{name} {analysis.name}", analysis, (system,), {"steps": 2000}
        yield f"{name} orbits", d.orbits, (system,), {"period": 2, "starts": 500}

    figure4 = d.system("adam", eta=1, beta1=0.5, beta2=0.9, eps="1/12")
    henon, box = systems["henon"], {"x": (-2, 2), "y": (-2, 2)}
    shot = {"shoot": True, "steps": 30, "init": {"x": 0.04, "v": 0.0025}}
    plane = {"parameter": "a", "span": (0.1, 1.2), "doublings": 2, "second": "b"}
    fold = {"parameter": "eps", "span": (0, 0.06), "period": 4}
    searched = d.system("adam", beta2=0.9, eps=0)
    yield "shot", d.cones, (figure4,), shot
    yield "digits", d.trajectory, (figure4,), {"steps": 200, "digits": 40}
    yield "every", d.stability, (systems["adamw"],), {"steps": 500, "every": 7}
    yield "searched", d.certificate, (searched,), {"steps": 100, "search": True, "target": 1.55}
    yield "complete", d.orbits, (henon,), {"period": 4, "box": box, "exhaustive": True}
    yield "own labels", d.regimes, (henon,), {"predicates": {"right": lambda run: run.x > 0}}
    yield "plane", d.continuation, (henon,), plane
    yield "fold", d.continuation, (cycling,), fold
    yield "rest", d.continuation, (systems["safe"],), {"parameter": "eta", "span": (0.001, 1)}
    yield "wells", d.basins, (d.system("gd", loss="double-well"),), {"over": {"x": "-2:2:100"}}
    yield "basins", d.basins, (henon,), {"over": {"x": "-2:2:20", "y": "-1:1:20"}}

    of_w = ["w_mean", "w_trough", "w_peak", "supercritical", "crossings", "burst", "loss"]
    general = ["behaviour", "exponent", "spectrum", "period", "last", "transitions"]
    betas = {"beta1": "0:0.9:6", "beta2": "0.1:0.99:6"}
    for name, over, measure in [
        ("adam", betas, of_w + general + [{"size": lambda x, w: w * np.sum(x * x)}]),
        ("warmed", {"eta": "0.01:1:8:log"}, [*of_w, "transitions"]),
        ("layered", {"eta": "0.1:1:8"}, of_w),
        ("adamw", {"eta": "0.001:0.1:8"}, ["w_mean", "behaviour"]),
        ("henon", {"a": "0.2:1.5:24"}, general),
    ]:
        yield f"sweep {name}", d.sweep, (systems[name], over, measure), {"steps": 1500}

    try:
        import torch
    except ImportError:
        return
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 500), torch.nn.Tanh(), torch.nn.Linear(500, 1)
    batch = torch.randn(16, 4), torch.randn(16, 1)
    loss = d.torch_loss(torch.nn.Sequential(*layers), torch.nn.functional.mse_loss, batch)
    for analysis in (d.trajectory, d.stability, d.regimes):
        yield f"network {analysis.name}", analysis, (d.system("adam", loss=loss),), {"steps": 40}


def write(folder):
    import dynsys

    for name, function, arguments, options in cases():
        try:
            dynsys.save(function(*arguments, **options), folder / f"{name}.nc")
        except dynsys.NotApplicable as error:
            (folder / f"{name}.txt").write_text(str(error))


def differences(before, after):
    import dynsys

    for path in sorted(before.iterdir()):
        other = after / path.name
        if not other.exists() or (path.suffix == ".txt" and path.read_text() != other.read_text()):
            yield f"{path.stem}: it applies otherwise"
        if path.suffix != ".nc" or not other.exists():
            continue
        old, new = dynsys.load(path), dynsys.load(other)
        for name, variable in old.variables.items():
            if name not in new.variables or not _is_same(variable.values, new[name].values):
                yield f"{path.stem}: {name}"
        for name in old.attrs.keys() - {"fingerprint", "dynsys_version"}:
            if old.attrs[name] != new.attrs.get(name):
                both = (f"\n  {one.attrs.get(name)!s:.900}" for one in (old, new))
                yield f"{path.stem}: {name}{''.join(both)}"


def _is_same(old, new):
    if old.shape != new.shape or old.dtype.kind not in "fc":
        return old.tolist() == new.tolist()
    return np.allclose(old, new, rtol=TOLERANCE, atol=1e-40, equal_nan=True)


def main(commit):
    with tempfile.TemporaryDirectory() as scratch:
        tree, before, after = (Path(scratch, name) for name in ("tree", "before", "after"))
        subprocess.run(["git", "archive", "-o", f"{tree}.tar", commit], cwd=ROOT, check=True)
        with tarfile.open(f"{tree}.tar") as archive:
            archive.extractall(tree, filter="data")
        for source, folder in ((tree, before), (ROOT, after)):
            folder.mkdir()
            environment = os.environ | {"PYTHONPATH": str(source)}
            subprocess.run(
                [sys.executable, __file__, "--write", folder], env=environment, check=True
            )
        found = list(differences(before, after))
        print("\n".join([*found, f"{len(found)} differences in {len([*before.iterdir()])} runs"]))
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(write(Path(sys.argv[2])) if sys.argv[1] == "--write" else main(sys.argv[1]))
