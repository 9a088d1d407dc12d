import jax
import numpy as np
import pytest

from surefoot.experience import top_decile
from tests.experience.test_replay import SPEC, blank, filled

draw = jax.jit(top_decile.draw, static_argnames=("shape", "by_reward", "by_return"))


def drawn(replay):
    """The steps of 300 minibatches of ten: two by reward, two by return, and six from anywhere; and the summary."""
    picks, summary = jax.device_get(draw(replay, (300, 10), by_reward=0.29, by_return=0.2, key=jax.random.key(0)))
    steps = picks.step + 100 * picks.env
    return [set(part.ravel().tolist()) for part in np.split(steps, [2, 4], axis=1)], summary


def replay_of(script, rewards):
    return filled([script, ""], 60, lambda copy, i: float(rewards[i]))


def test_a_minibatch_mixes_the_best_steps_the_best_episodes_and_the_rest():
    # Steps 18 and 19 pay the most, but in an episode that earns less than the first one does.
    replay = replay_of(".T" + "..............." + "..C", [5, 5] + [0] * 15 + [-20, 8, 9])
    assert drawn(replay)[0] == [{18, 19}, {0, 1}, set(range(20))]


def test_with_fewer_than_ten_rows_the_best_tenth_is_one_row():
    assert drawn(replay_of("TTTTT", [1, 2, 9, 3, 4]))[0][:2] == [{2}, {2}]


def test_blank_rows_do_not_outrank_negative_rewards():
    assert drawn(replay_of("TTT", [-3, -1, -2]))[0] == [{1}, {1}, {0, 1, 2}]


def test_ties_go_to_the_newest_even_across_the_end_of_the_ring():
    assert drawn(replay_of("T" * 31, [0] * 31))[0][:2] == [{28, 29, 30}] * 2


def test_a_row_that_was_overwritten_is_not_ranked():
    assert drawn(replay_of("T" * 34, [99, 99, 99, 99, 3, 2, 1] + [0] * 27))[0][:2] == [{4, 5, 6}] * 2


def test_the_copies_are_ranked_together():
    rewards = {(0, 3): 5.0, (1, 12): 4.0}
    replay = filled(["T" * 6, "T" * 14], 60, lambda copy, i: rewards.get((copy, i), 0.0))
    assert drawn(replay)[0][:2] == [{3, 112}] * 2


def test_an_episode_under_way_has_no_return_to_rank():
    assert drawn(replay_of("T...", [1, 5, 6, 5]))[0][:2] == [{2}, {0}]


def test_until_an_episode_ends_its_share_comes_from_anywhere():
    assert drawn(replay_of("....", [1, 5, 6, 5]))[0][1] == {0, 1, 2, 3}


def test_the_summary_is_of_the_rows_that_were_ranked():
    summary = drawn(replay_of(".TT.", [-1, -2, -6, -7]))[1]
    found = [[summary[f"replay_{of}_{name}"] for name in ("min", "mean", "max", "std")] for of in ("reward", "return")]
    np.testing.assert_allclose(found, [[-7, -4, -1, 6.5**0.5], [-6, -4, -3, 2**0.5]], rtol=1e-5)


def test_an_empty_replay_has_a_finite_summary():
    assert np.isfinite(list(drawn(blank(SPEC, 60, 2)())[1].values())).all()


def test_the_best_tenth_also_gets_its_part_of_the_uniform_rows():
    replay = replay_of("." * 30, range(30))
    picks, _ = draw(replay, (40, 256), by_reward=0.25, by_return=0.0, key=jax.random.key(0))
    assert np.mean(np.asarray(picks.step) >= 27) == pytest.approx(0.325, abs=0.01)
