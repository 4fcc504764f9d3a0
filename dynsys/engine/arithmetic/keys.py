"""Large sets of whole numbers of at least 0, held as sorted arrays."""

import numpy as np


def ranges(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(first, first + length)` for each pair, end to end."""
    ends = np.cumsum(lengths, dtype=firsts.dtype)
    found = np.repeat(firsts - (ends - lengths), lengths)
    found += np.arange(len(found), dtype=found.dtype)
    return found


def distinct(keys: np.ndarray) -> np.ndarray:
    """As `np.unique`, whose hashing is several times as slow here."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def not_among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The distinct ones that some sorted keys lack."""
    keys = distinct(keys)
    return keys[known[np.searchsorted(known, keys).clip(max=len(known) - 1)] != keys]
