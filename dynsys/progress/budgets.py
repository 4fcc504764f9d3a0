"""A count of work against a limit: what ends a search, and what a bar shows."""

import math
from dataclasses import dataclass


@dataclass(eq=False)
class Budget:
    """Work is counted and never timed, so that no result depends on the machine or its load."""

    name: str  # of what is counted, or of the stage if there is no limit
    limit: float = math.inf
    spent: float = 0

    def spend(self, work: float = 1) -> None:
        self.spent += work

    @property
    def is_spent(self) -> bool:
        return self.spent >= self.limit
