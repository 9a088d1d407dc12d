"""What can be read from a run's record."""

import pytest

from surefoot.storage.records import has_schedule


@pytest.mark.parametrize(
    ("record", "decays"),
    [
        ({"algorithm": "cmaes"}, False),
        ({"algorithm": "ppo", "schedule": "linear"}, True),
        ({"algorithm": "sac", "schedule": None, "cost_limit": None}, False),
        ({"algorithm": "sac", "schedule": "none", "cost_limit": "none"}, False),
        ({"algorithm": "td3", "schedule": "none", "cost_limit": [5.0, 1.0]}, True),
        ({"algorithm": "td3", "schedule": "constant", "cost_limit": 5.0}, False),
        ({"algorithm": "missing.py:Mine", "schedule": None}, False),
    ],
)
def test_a_schedule_that_was_left_open_is_the_one_that_the_algorithm_chooses(record, decays):
    assert has_schedule(record) is decays
