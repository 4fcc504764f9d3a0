"""`dynsys.rate` against AutoLyap, both with Clarabel: `python benchmarks/rates.py`.

The comparison needs `pip install autolyap cvxpy`. AutoLyap is under the GPL, and is only called.
Each of our times runs from the rule's name to the proved result, tracing included.
"""

import numpy as np
from autolyap import IterationIndependent, SolverOptions, algorithms
from autolyap.problemclass import InclusionProblem, SmoothStronglyConvex
from timing import best_of, header, row

import dynsys

CLARABEL = SolverOptions(backend="cvxpy", cvxpy_solver="CLARABEL")


@dynsys.optimizer(d=0.0)
def triple_momentum(grad, x, d, *, eta=0.01, beta1=0.5, gamma=0.0):
    d = beta1 * d - eta * grad(x + gamma * d)
    return x + d, d


# Our rule and its parameters, L, and the same method as the peer writes it. μ is 1.
CASES = {
    "gradient descent, κ = 10": ("gd", {"eta": 2 / 11}, 10, algorithms.GradientMethod(2 / 11)),
    "heavy ball, κ = 10": (
        "heavy-ball",
        {"eta": 0.1, "beta1": 0.5},
        10,
        algorithms.HeavyBallMethod(0.1, 0.5),
    ),
    "Polyak's tuning, κ = 9": (
        "heavy-ball",
        {"eta": 0.25, "beta1": 0.25},
        9,
        algorithms.HeavyBallMethod(0.25, 0.25),
    ),
    "Nesterov, κ = 100": (
        "nesterov",
        {"eta": 0.01, "beta1": 9 / 11},
        100,
        algorithms.GradientNesterovMomentum(0.01, 9 / 11),
    ),
    "triple momentum, κ = 100": (
        triple_momentum,
        {"eta": 0.019, "beta1": 81 / 110, "gamma": 81 / 209},
        100,
        algorithms.TripleMomentum(1, 100),
    ),
}


def peers_rate(method, L, window):
    search = IterationIndependent.LinearConvergence
    P, p, T, t = search.get_parameters_distance_to_solution(method, h=window - 1)
    problem = InclusionProblem([SmoothStronglyConvex(1, L)])
    found = search.bisection_search_rho(
        problem, method, P, T, p, t, h=window - 1, tol=1e-6, solver_options=CLARABEL, verbosity=0
    )
    return np.sqrt(found["rho"] or np.nan)


def compare(name, window):
    rule, parameters, L, method = CASES[name]

    def ours():
        return dynsys.rate(dynsys.system(rule, **parameters), mu=1, L=L, window=window).rate.item()

    our_time, our_rate = best_of(ours, 10)
    their_time, their_rate = best_of(lambda: peers_rate(method, L, window or 6))
    times = (1e3 * our_time, 1e3 * their_time, their_time / our_time)
    row(name, window or "default, against 6", f"{our_rate:.7f}", f"{their_rate:.7f}", *times)


def heavy_ball_map(L):
    middles = (np.arange(30) + 0.5) / 30
    over = {"eta": 4 * middles / L, "beta1": middles}
    return dynsys.scan(dynsys.rate, dynsys.system("heavy-ball"), over, mu=1, L=L)


if __name__ == "__main__":
    header("Method", "Window", "Proved rate", "AutoLyap's", "ms", "AutoLyap, ms", "Ratio")
    for window in (1, None):
        for name in CASES:
            compare(name, window)
    header("Job", "Seconds", "Result")
    for L in (10, 100):
        seconds, found = best_of(lambda L=L: heavy_ball_map(L))
        unknown = int((found.verdict == "unknown").sum())
        row(f"30 × 30 map of the heavy ball, κ = {L}", seconds, f"{unknown} cells unknown")
    free = ["eta", "beta1", "gamma"]
    seconds, found = best_of(
        lambda: dynsys.rate(dynsys.system(triple_momentum), mu=1, L=100, tune=free), 1
    )
    row("tuning three parameters, κ = 100", seconds, f"rate {found.rate.item():.6f}")
