import collections

import pytest
from audit import audit


@pytest.mark.slow
def test_all_that_is_proved_of_random_rules_is_true_and_much_is_proved():
    counts = sum(map(audit, range(60)), collections.Counter())
    least = {
        "thresholds": 40,
        "thresholds with no mark": 10,
        "cycles": 60,
        "cones": 10,
        "linear certificates": 6,
        "adaptive certificates": 2,
        "refutations": 6,
    }
    assert all(counts[name] >= count for name, count in least.items()), counts
