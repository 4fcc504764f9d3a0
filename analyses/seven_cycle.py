"""w < 2 is not enough beyond quadratics: Adam cycles on a smooth, strongly convex loss."""

from study import publish

import dynsys

L = 100
SCALE = 1e-4
SETTINGS = {"eta": 0.1, "beta1": 0.9, "beta2": 0.999, "eps": 1}


def study(size=20):
    adam = dynsys.system("adam", **SETTINGS)
    frozen = dynsys.rate(adam, mu=1, L=L, p=SETTINGS["eps"])
    example = dynsys.counterexample(frozen)

    # On a small copy of that loss √v is far below ε, so Adam is nearly its frozen map.
    cycling = dynsys.system("adam", loss=example.loss, scale=SCALE, **SETTINGS)
    run = dynsys.trajectory(cycling, steps=1000 * size, init={"m": SCALE * example.start["m"]})
    end = {state: run[state][-1].values for state in ("x", "m", "v")}
    cycle = dynsys.orbits(cycling, period=int(frozen.counterexample_period), guess=end)

    # p is never below ε, and no curvature is above L.
    cycle["w_bound"] = 2 * L / SETTINGS["eps"] / dynsys.frozen_map(adam).threshold
    return cycle, dynsys.plot(cycle)


if __name__ == "__main__":
    publish(study, __file__)
