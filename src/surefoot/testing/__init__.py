"""The conformance suite. Each check takes an algorithm and an empty folder, and raises AssertionError if it fails.

    @pytest.mark.parametrize("check", surefoot.testing.CHECKS)
    def test_mine(check, tmp_path):
        check(MyAlgorithm(batch_steps=256), tmp_path)

Give the algorithm settings with which it learns a trivial task in `STEPS` steps, in fifty updates or more. Every task
reports a cost of zero, so an algorithm with a cost limit joins as it is. Where its `refusal` rules a task out, it
is given one with bounded actions, discrete actions or goals instead; a check that has no such task is skipped. An
algorithm `for_teams` is given each task as a team of one, and one `for_tasks` as a family of one. One that takes teams
should also pass `learns_as_a_team`.
"""

from surefoot.testing.checks import (
    STEPS,
    acts_in_every_space,
    learns_as_a_team,
    learns_choices_under_a_mask,
    learns_in_any_units,
    learns_numbers,
    repeats_and_resumes_exactly,
    survives_no_reward,
    tells_time_limits_from_endings,
)

CHECKS = (
    learns_choices_under_a_mask,
    learns_numbers,
    learns_in_any_units,
    acts_in_every_space,
    tells_time_limits_from_endings,
    survives_no_reward,
    repeats_and_resumes_exactly,
)

__all__ = [
    "CHECKS", "STEPS", "acts_in_every_space", "learns_as_a_team", "learns_choices_under_a_mask", "learns_in_any_units",
    "learns_numbers", "repeats_and_resumes_exactly", "survives_no_reward", "tells_time_limits_from_endings",
]  # fmt: skip
