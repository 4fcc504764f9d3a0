"""How a sequence of labels moves: transitions, dwell times and the dominant cycle."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import xarray as xr

from dynsys.toolkit import described, texts


def labelled(names: Sequence[str], codes: np.ndarray, times: np.ndarray) -> xr.Dataset:
    """For the position in `names` of the label at each of these times."""
    present = np.flatnonzero(np.bincount(codes, minlength=1))
    labels = np.array(names, object)[present]
    return xr.Dataset(
        _statistics(np.searchsorted(present, codes), times, labels),
        dict.fromkeys(("label", "source", "target"), labels.astype(str)),
    )


def _statistics(codes: np.ndarray, times: np.ndarray, labels: np.ndarray) -> dict[str, xr.Variable]:
    size = len(labels)
    counts = np.bincount(codes[:-1] * size + codes[1:], minlength=size * size).reshape(size, size)
    begins = np.flatnonzero(np.diff(codes, prepend=-1))
    spacing = np.diff(times).min() if len(times) > 1 else 1
    visited = codes[begins]
    lengths = np.diff(begins, append=len(codes)) * spacing
    visits = np.bincount(visited, minlength=size)
    longest = np.zeros(size, int)
    np.maximum.at(longest, visited, lengths)
    cycle, turns = _dominant_cycle(visited)
    pairs = ("source", "target")
    return {
        "transitions": described("steps from one regime to the next, or to itself", counts, pairs),
        "probability": described(
            "the share of a source's steps that go to each target",
            counts / np.maximum(counts.sum(axis=1, keepdims=True), 1),
            pairs,
        ),
        "occupancy": described(
            "labelled steps in each regime", np.bincount(codes, minlength=size), "label"
        ),
        "visits": described("unbroken stays in each regime", visits, "label"),
        "mean_dwell": described(
            "the mean length of a stay, in steps",
            np.bincount(visited, lengths, size) / visits,
            "label",
        ),
        "longest_dwell": described("the longest stay, in steps", longest, "label"),
        "dominant_cycle": texts(
            "the loop that accounts for the most moves between regimes",
            labels[list(cycle)],
            "position",
        ),
        "turns": described("how often the run completes it", turns),
    }


def _dominant_cycle(visited: np.ndarray) -> tuple[tuple[int, ...], int]:
    """Erase each loop from the path as it closes; the one that erases the most moves wins."""
    loops: Counter[tuple[int, ...]] = Counter()
    path: list[int] = []
    for code in visited.tolist():
        if code in path:
            loop = path[path.index(code) :]
            del path[-len(loop) :]
            first = loop.index(min(loop))
            loops[tuple(loop[first:] + loop[:first])] += 1
        path.append(code)
    return max(loops.items(), key=lambda item: item[1] * len(item[0]), default=((), 0))
