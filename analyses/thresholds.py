"""Each adaptive optimizer's threshold, and how close to it a Lyapunov function is proved to
fall.
"""

import xarray as xr
from matplotlib.figure import Figure
from study import publish

import dynsys

NAMES = ["adam", "nadam", "adamw", "adamax", "adabelief", "amsgrad", "rmsprop"]


def study(size=None):
    rows = []
    for name in NAMES[:size]:
        system = dynsys.system(name, eta=1e-3, beta2=0.9)
        searched = dynsys.certificate(system, steps=1, search=True)
        values = {
            "threshold": 1e-3 * dynsys.stability(system, steps=1).threshold,
            "derived": dynsys.certificate(system, steps=1).cutoff,
            "searched": searched.cutoff,
            "upper_limit": searched.upper_limit,
        }
        rows.append(xr.Dataset(values, {"optimizer": name}))
    table = xr.concat(rows, "optimizer")

    figure = Figure((8.5, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    left.barh(table.optimizer, table.threshold, color="#0072B2")
    left.set(xlabel="ηS*")
    for name, marker, colour in (
        ("derived", "o", "#E69F00"),
        ("searched", "x", "#0072B2"),
        ("upper_limit", "|", "black"),
    ):
        right.plot(table[name], table.optimizer, marker, color=colour, markersize=9, label=name)
    right.set(xlabel="proved cutoff in w, at β₂ = 0.9")
    right.legend()
    return table, figure


if __name__ == "__main__":
    publish(study, __file__)
