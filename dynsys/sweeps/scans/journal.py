"""A scan on disk. Its variables are not known until it ends, so until then it stores records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynsys.sweeps.grid import regions
from dynsys.sweeps.scans.records import Record
from dynsys.sweeps.store import Store, annotate

RECORDS = ".cells/record"  # in a group of its own, which xarray does not show
LEAST_CHUNK = 64
MOST_CHUNKS = 1000


class Journal:
    def __init__(
        self, path: Path, cells: int, attributes: Mapping[str, Any], overwrite: bool
    ) -> None:
        self.path = path
        self.cells = cells
        self.overwrite = overwrite
        blank = np.broadcast_to(np.array("", object), cells)
        self.template = xr.Dataset({RECORDS: ("cell", blank)}, attrs=attributes)

    @cached_property
    def store(self) -> Store:
        """It is made, or replaced, only when there is something to write."""
        chunk = max(LEAST_CHUNK, self.cells // MOST_CHUNKS)
        return Store(self.path, self.template, (chunk,), self.overwrite, None)

    def read(self) -> Iterator[tuple[int, Record]]:
        """What an earlier call stored."""
        if self.overwrite or not self.path.exists():
            return
        for region in filter(self.store.is_done, regions((self.cells,), self.store.chunk)):
            for number, line in enumerate(self.store.arrays[RECORDS][region], region[0].start):
                if line:
                    yield number, Record.from_line(line)

    def write(self, records: Sequence[Record | None], changed: Iterable[int]) -> None:
        (side,) = self.store.chunk
        for first in {number // side * side for number in changed}:
            part = slice(first, min(first + side, self.cells))
            lines = [record.as_line() if record else "" for record in records[part]]
            self.store.write((part,), {RECORDS: np.array(lines, object)})

    def finish(self, result: xr.Dataset) -> None:
        self.store.add(result)
        annotate(self.path, result.attrs | {"complete": 1})
