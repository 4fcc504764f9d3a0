"""The life of the subcritical four-cycle as ε grows, until it meets its partner in a fold."""

import xarray as xr
from study import publish

import dynsys


def study(size=12):
    def adam(eps):
        return dynsys.system("adam", beta1=0.5, beta2=0.2, eta=1, eps=eps)

    branch = dynsys.continuation(adam(0), parameter="eps", span=(0, 0.06), period=4)

    # Continuation only observes, so prove the attracting cycle at a few values on the way.
    fold = float(branch.event_parameter[0])
    values = [round(fold * k / size, 5) for k in range(size)]
    censuses = [dynsys.orbits(adam(eps), period=4) for eps in values]
    proved = [
        bool((c.proved & c.stable & c.subcritical_proved & (c.period == 4)).any()) for c in censuses
    ]
    branch["proved_attracting"] = xr.DataArray(proved, {"eps": values})
    return branch, dynsys.plot(branch)


if __name__ == "__main__":
    publish(study, __file__)
