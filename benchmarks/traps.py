"""What `dynsys.trap` proves with its default budget, and how soon: `python benchmarks/traps.py`."""

import resource
import time

from timing import header, row

import dynsys

WIDE = {"x": (-2, 2), "m": (-2, 2), "v": (0, 4)}


def adam(beta1, beta2, eps):
    return dynsys.system("adam", eta=1, beta1=beta1, beta2=beta2, eps=eps)


CASES = {
    "Adam (0.5, 0.2), ε = 0": (adam(0.5, 0.2, 0), None),
    "Adam (0.2, 0.5), w_max = 10": (adam(0.2, 0.5, "1/15"), WIDE),
    "Adam (0.5, 0.2), w_max = 10": (adam(0.5, 0.2, "1/30"), WIDE),
    "Adam (0.5, 0.9), w_max = 3": (adam(0.5, 0.9, "1/9"), WIDE),
    "Adam (0.5, 0.9), w_max = 10": (adam(0.5, 0.9, "1/30"), WIDE),
    "Adam (0.7, 0.95), w_max = 3": (adam(0.7, 0.95, "1/17"), WIDE),
    "Adam (0.9, 0.99), w_max = 3": (adam(0.9, 0.99, "1/57"), WIDE),
    "Adam (0.9, 0.999), w_max = 3": (adam(0.9, 0.999, "1/57"), WIDE),
    "RMSprop 0.99, w_max = 10": (
        dynsys.system("rmsprop", eta=1, beta2=0.99, eps=0.1),
        {"x": (-2, 2), "v": (0, 4)},
    ),
    "Hénon (1.4, 0.3)": (dynsys.system("henon"), None),
}

if __name__ == "__main__":
    header("System", "Box", "Greatest x", "Least mean", "Parts", "Seconds")
    for name, (system, box) in CASES.items():
        began = time.perf_counter()
        found = dynsys.trap(system, box=box)
        seconds = time.perf_counter() - began
        figures = ["none found", "", ""]
        if found.verdict == "proved":
            figures = [
                dynsys.toolkit.bound(max(-found.state_low[0], found.state_high[0]), 4, upward=True),
                dynsys.toolkit.bound(found.mean_low.min(), 5, upward=False),
                found.sizes["part"],
            ]
        row(name, "wide" if box else "default", *figures, round(seconds))
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")
