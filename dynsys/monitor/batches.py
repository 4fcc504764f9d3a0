"""The batches of the readings. They are drawn once, so that readings can be compared."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, Dataset, IterableDataset

from dynsys.bridges.torch_borrowing import Generators
from dynsys.model.errors import InputError, blame

MOST_BATCHES = 10_000
MOST_BYTES = 2**32
REMEDY = "every product with the Hessian passes over them all, so give a sample of a few"


def held(batches: Any) -> list[Any]:
    """As a list. Drawing them leaves the training's own order of batches as it was."""
    if _is_one_batch(batches):
        return [batches]
    is_dataset = isinstance(batches, Dataset) and not isinstance(batches, IterableDataset)
    if is_dataset or isinstance(batches, str) or not isinstance(batches, Iterable):
        raise InputError(
            f"batches must be a list of batches or a DataLoader, not {type(batches).__name__}"
        )
    generators = Generators([], _parts(batches))
    try:
        found = _drawn(_own_copy(batches) if isinstance(batches, DataLoader) else batches)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the batches cannot be read: {blame(error)}") from error
    finally:
        generators.restore()
    if not found:
        raise InputError("there are no batches")
    return found


def _parts(holder: object) -> list[object]:
    """A loader, and whatever in it may have a generator of its own."""
    names = ("dataset", "sampler", "batch_sampler", "collate_fn", "transform")
    inner = (getattr(holder, name, None) for name in names)
    return [holder, *(each for part in inner if part is not None for each in _parts(part))]


def _is_one_batch(batches: Any) -> bool:
    if batches is None or isinstance(batches, Mapping) or torch.is_tensor(batches):
        return True
    if not isinstance(batches, tuple | list) or not all(map(torch.is_tensor, batches)):
        return False
    if len({(each.ndim, each.dtype) for each in batches}) > 1:
        return True
    is_alike = len({each.shape[1:] for each in batches}) <= 1
    if isinstance(batches, tuple) and not is_alike:
        return True
    # A list may hold sequences of two lengths, or be what a DataLoader gives.
    if len(batches) == 2 and (isinstance(batches, tuple) or not is_alike):
        raise InputError(
            "a pair of tensors could be one batch or two; write [(inputs, targets)] for one, "
            "or iter([first, second]) for two"
        )
    return False


def _own_copy(loader: DataLoader) -> DataLoader:
    """Persistent workers have one iterator, which the training may be in the middle of."""
    own = copy.copy(loader)
    vars(own).update(persistent_workers=False, _iterator=None)
    return own


def _drawn(batches: Iterable[Any]) -> list[Any]:
    found = []
    size = 0
    for batch in batches:
        found.append(batch)
        parts = tree_leaves(dict(batch) if isinstance(batch, Mapping) else batch)
        size += sum(part.nbytes for part in parts if torch.is_tensor(part) and not part.is_sparse)
        if len(found) > MOST_BATCHES or (size > MOST_BYTES and len(found) > 1):
            raise InputError(
                f"there are more than {MOST_BATCHES:,} batches, or {MOST_BYTES // 2**30} GB; "
                + REMEDY
            )
    return found
