"""The records of a scan as they come in, and the mistakes that the first of them give away."""

import threading
import time
from typing import TYPE_CHECKING

from dynsys.engine.resources import require_memory
from dynsys.model.errors import InputError, unknown
from dynsys.sweeps.scans.job import Job
from dynsys.sweeps.scans.records import LOST, OK, Record

if TYPE_CHECKING:
    from dynsys.sweeps.scans.journal import Journal

SCOUTS = 16  # cells from all over the grid, which are run first
SAVE_EVERY = 1.0  # seconds
BYTES_PER_VALUE = 120  # in a record, and then in the result


class Ledger:
    """Only an analysis can judge the values of its options, so a bad one shows in the cells.

    If every scout fails with the same InputError, or lacks a measure, the call is refused. Nothing
    is stored until that is ruled out, so a mistyped call leaves no store and replaces none.
    """

    def __init__(self, job: Job, journal: "Journal | None") -> None:
        self.job = job
        self.journal = journal
        self.records: list[Record | None] = [None] * job.grid.size
        self.scouts = job.grid.spread(SCOUTS)
        self.is_trusted = False
        self.unsaved: list[int] = []
        self.saved_at = time.monotonic()
        self.lock = threading.RLock()
        for number, record in journal.read() if journal else ():
            self.records[number] = None if record.status in LOST else record
            self.is_trusted = True

    def waiting(self) -> list[int]:
        """The cells that have no record, with the scouts first."""
        numbers = dict.fromkeys([*self.scouts, *range(len(self.records))])
        return [number for number in numbers if self.records[number] is None]

    def add(self, number: int, line: str) -> None:
        record = Record.from_line(line)
        with self.lock:
            self.records[number] = record
            self.unsaved.append(number)
            if not self.is_trusted and number in self.scouts:
                self._judge()
            if time.monotonic() - self.saved_at > SAVE_EVERY:
                self.save()

    def save(self) -> None:
        with self.lock:
            if self.journal and self.is_trusted and self.unsaved:
                self.journal.write(self.records, self.unsaved)
                self.unsaved = []
                self.saved_at = time.monotonic()

    def _judge(self) -> None:
        back = [record for number in self.scouts if (record := self.records[number])]
        answered = [record for record in back if record.status == OK]
        mistake = _bad_input(back) or self._missing_measure(answered)
        is_last = len(back) == len(self.scouts)
        if mistake and is_last:
            raise mistake
        if answered and not mistake:
            values = sum(len(v) if isinstance(v, list) else 1 for v in answered[0].values)
            require_memory(
                len(self.records) * (values * BYTES_PER_VALUE + 2 * len(answered[0].evidence)),
                f"{len(self.records):,} cells",
                "keep less of each, with `measure` or `proofs`",
            )
        self.is_trusted = not mistake and (is_last or bool(answered))

    def _missing_measure(self, answered: list[Record]) -> InputError | None:
        if not answered or not all(record.offered for record in answered):
            return None
        offered = dict.fromkeys(name for record in answered for name in record.offered)
        for source in self.job.measures.values():
            if isinstance(source, str) and (name := source.partition(".")[0]) not in offered:
                error = unknown(f"variable of {self.job.analysis.name}:", name, offered)
                return InputError(f"{error}; for one that few cells have, give a function")
        return None


def _bad_input(back: list[Record]) -> InputError | None:
    reasons = {record.reason for record in back}
    is_general = len(reasons) == 1 and all(record.is_bad_input for record in back)
    return InputError(reasons.pop()) if is_general else None
