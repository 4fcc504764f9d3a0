"""Running one cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dynsys.model.analysis import Analysis
from dynsys.model.errors import InputError, NotApplicable, blame
from dynsys.sweeps.scans import evidence
from dynsys.sweeps.scans.axes import Grid
from dynsys.sweeps.scans.gathering import Reader, gather
from dynsys.sweeps.scans.records import OK, Record
from dynsys.verification import has_proved_finding

LONGEST_REASON = 1000


@dataclass(frozen=True)
class Job:
    """All that a worker needs. Called with a cell's number, it gives that cell's record."""

    analysis: Analysis
    grid: Grid
    options: Mapping[str, Any]
    measures: Mapping[str, str | Reader]
    room: float  # bytes that the evidence of one cell may take

    def __call__(self, number: int) -> str:
        try:
            return self._record(number).as_line()
        except NotApplicable as error:
            return Record("declined", str(error)[:LONGEST_REASON]).as_line()
        except (Exception, SystemExit) as error:
            reason = blame(error)[:LONGEST_REASON]
            return Record("failed", reason, is_bad_input=isinstance(error, InputError)).as_line()

    def _record(self, number: int) -> Record:
        if refusal := self.grid.refusal(number):
            return Record("invalid", refusal)
        system = self.grid.system_at(number)
        result = self.analysis(system, **self.options, **self.grid.options_at(number))
        may_prove = self.analysis.checkers or has_proved_finding(result)
        kept = evidence.packed(result, self.room) if may_prove else ""
        values, offered = gather(self.analysis, result, self.measures)
        return Record(OK, "", tuple(values), tuple(values.values()), kept, offered=tuple(offered))
