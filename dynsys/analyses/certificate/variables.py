"""A certificate as the variables of a result."""

import xarray as xr

from dynsys.toolkit import Certificate, TracedRun, W, described


def describe_function(found: Certificate) -> dict[str, xr.Variable]:
    variables = {}
    nodes = found.nodes
    weight = found.weight
    if nodes is not None and weight is not None:
        meaning = "values of w; a searched weight is linear between them"
        variables["node"] = described(meaning, nodes, "node")
        variables["weight"] = described("P(w) at each node", weight, ("node", "row", "column"))
    elif weight is not None:
        variables["weight"] = described("P, which solves P − AᵀPA = I", weight, ("row", "column"))
    return variables | {"method": described("linear, derived, searched or none", found.method)}


def describe_hypotheses(found: Certificate) -> dict[str, xr.Variable]:
    if found.is_whole_state is not None:
        meaning = "false if states that never feed back into x are left out"
        return {"whole_state": described(meaning, found.is_whole_state)}
    if (bounds := found.bounds) is None:
        return {}
    return {
        "fall_ratio": described(
            "the least factor on p, less its offset, in one step", bounds.fall_ratio
        ),
        "w_max": described("the rule allows no greater w", bounds.w_max),
        "nonnegative": described(
            "buffers that must start at or above 0", ", ".join(bounds.nonnegative)
        ),
        "modes": described("how many modes of the loss the function sums over", bounds.modes),
        "left_out": described(
            "how many directions it leaves out, as flat or as held by the rule", bounds.left_out
        ),
        "has_clips": described(
            "whether the claim is only about steps in which no clip acts", bounds.has_clips
        ),
        "has_decay": described(
            "whether a coupled decay counts as part of the loss", bounds.has_decay
        ),
    }


def describe_convergence(found: Certificate) -> dict[str, xr.Variable]:
    return {
        "converges_globally": described(
            "whether x is proved to converge in every run", found.converges
        ),
        "limit_converges": described(
            "the same for a rule's limit in t, which is the rule itself if it has no t",
            found.limit_converges,
        ),
    }


def describe_search(found: Certificate) -> dict[str, xr.Variable]:
    variables = {}
    if found.upper_limit is not None:
        meaning = "no function of this kind has a higher cutoff"
        variables["upper_limit"] = described(meaning, found.upper_limit)
    if found.is_cut_short:
        variables["cut_short"] = described("whether the search spent its budget", True)
    if found.witness is not None:
        meaning = "a periodic admissible sequence of w whose product is unstable"
        variables["witness"] = described(meaning, found.witness, "phase")
    return variables


def describe_along(found: Certificate, run: TracedRun) -> dict[str, xr.Variable]:
    variables = {"w": described(W, run.sharpness.w, "t")} if run.system.is_optimizer else {}
    if found.method == "none":
        return variables
    values = found.along(run)
    return variables | {
        "lyapunov": described(
            "the function's value; NaN where it is not defined", values.floats(), "t"
        ),
        "log10_lyapunov": described("its logarithm, which never underflows", values.log10(), "t"),
        "contraction": described(
            "its value over its value one step, or one period, before",
            values.factors(found.stride),
            "t",
        ),
    }
