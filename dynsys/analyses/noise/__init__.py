"""What minibatches and gradient noise do to stability, to the spread of x, and to w."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from dynsys.toolkit import NoisyMap, NotApplicable, System, analysis, is_noisy, whole

from . import checker, picture, sentences, tables
from .variables import Answers


@analysis
def noise(
    system: System,
    *,
    parameter: str | None = None,
    steps: int | None = None,
    init: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """How large a parameter may be under noise, the tails and variance of x, and the level of w.

    Args:
        system: An optimizer whose frozen map is linear, on a quadratic or a sum of quadratics.
        parameter: The one whose limits are found. By default it is the learning rate.
        steps: How many steps the run of an adaptive rule takes. Other rules need no run.
        init: Where that run starts, by state.

    Examples:
        >>> @dynsys.loss(data=[0.5, 1, 1.5, 5])
        ... def mixed(x, row):
        ...     return row * np.sum(x**2) / 2
        >>> found = dynsys.noise(dynsys.system("heavy-ball", loss=mixed, batch_size=1))
        >>> round(found.mean_limit.item(), 4), round(found.mean_square_limit.item(), 4)
        (1.9, 0.1199)
    """
    steps = None if steps is None else whole(steps, "steps")
    system = system.starting_at(init)
    noisy_map = NoisyMap(system, parameter)
    answers = Answers(noisy_map)
    if not noisy_map.is_adaptive:
        answers.add_fixed_w()
    elif is_noisy(system):
        answers.add_level(steps)
    else:
        raise NotApplicable(
            "the rule is adaptive and the system has no noise; give it `noise` or a `batch_size`"
        )
    answers.add_limits()
    answers.add_spread()
    return answers.finished()


noise.summary(sentences.summary)
noise.overview(sentences.in_brief)
noise.panels(picture.panels)
noise.table(tables.tables)
noise.checker(checker.check, when=checker.claims_a_proof)
