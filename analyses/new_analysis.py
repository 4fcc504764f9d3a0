"""An analysis as a plug-in: how deep each dip is, against the burst that ends it.

It also runs as `dynsys analyze --map adam -a analyses/new_analysis.py:dips`.
"""

import xarray as xr
from study import publish

import dynsys


@dynsys.analysis
def dips(system, *, steps=30_000):
    """log10 of the loss where each burst begins, and the burst's peak."""
    run = dynsys.trajectory(system, steps=steps)
    if not run.sizes.get("burst"):
        raise dynsys.NotApplicable("the run has no burst")
    depth = run.log10_abs_loss.values[run.burst_start]
    return xr.Dataset({"depth": ("burst", depth), "peak": run.burst_peak})


@dips.summary
def deepest(result):
    return dynsys.observed(
        f"The loss is as low as 1e{float(result.depth.min()):.0f} before a burst."
    )


@dips.plot
def scatter(result, ax):
    ax.plot(result.depth, result.peak, "o")
    ax.set(xlabel="log₁₀ loss where the burst begins", ylabel="the burst's greatest w")


def study(size=100):
    result = dips(dynsys.system("adam"), steps=20_000 + 300 * size)
    return result, dynsys.plot(result)


if __name__ == "__main__":
    publish(study, __file__)
