"""Prioritised replay, and images that are stored once."""

import dataclasses
import tomllib

import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.experience import replay as replay_module
from surefoot.experience.priorities import in_proportion
from surefoot.experience.replay import Picks, size_that_fits
from surefoot.experience.sampling import Sampling
from surefoot.experience.store import settled
from surefoot.testing.tasks import EverySpace
from tests.experience.test_replay import BLOCK, SPEC, add, blank, rollout_of, rows, spec_of

SAMPLING = Sampling(prioritised=True)
draw = jax.jit(SAMPLING.draw, static_argnums=1)
IMAGES = spec_of(spaces.Box(0, 255, (8, 8), np.uint8))


def after_each_block(whole, spec, size, **more):
    replay = blank(spec, size, whole.first.shape[1], **more)()
    for start in range(0, len(whole.first), BLOCK):
        replay = settled(add(replay, jax.tree.map(lambda part, start=start: part[start : start + BLOCK], whole)))
        yield replay


def prioritised(scripts, size):
    return list(after_each_block(rollout_of(scripts, lambda *_: 0.0), SPEC, size, prioritised=True))[-1]


def with_errors(replay, steps, errors):
    picks = Picks(np.int32(steps), np.zeros(len(steps), np.int32))
    return dataclasses.replace(replay, priorities=SAMPLING.priorities_after(replay, picks, np.float32(errors)))


@pytest.mark.parametrize(("progress", "beta"), [(0.0, 0.4), (0.5, 0.7), (1.0, 1.0)])
def test_rows_come_by_their_errors_and_their_weights_undo_that(progress, beta):
    replay = with_errors(prioritised(["......"], 4), [2, 3, 4, 5], [1, -2, 3, 4])
    (picks, weight), _ = jax.device_get(draw(replay, (2, 5000), progress, jax.random.key(0)))
    shares = np.bincount(picks.step.ravel() - 2) / 10_000
    np.testing.assert_allclose(shares, [0.148230, 0.224674, 0.286555, 0.340542], atol=3e-4)
    expected = np.array([1, 0.846745, 0.768229, 0.716978]) ** (beta / 0.4)
    np.testing.assert_allclose(weight, expected[picks.step - 2], rtol=1e-5)


def test_a_new_row_has_the_greatest_priority_so_far_and_a_repeated_one_its_largest_error():
    replay = with_errors(prioritised(["...."], 8), [0, 0, 1], [32, 1, 0.5])
    replay = with_errors(replay, [0], [1])
    replay = add(replay, rollout_of(["..--"], lambda *_: 0.0))
    np.testing.assert_allclose(replay.priorities.values[:, 0], [1, 0.5**0.6, 1, 1, 8, 8, 0, 0], rtol=1e-5)


def test_an_error_that_arrives_after_its_row_was_overwritten_changes_nothing():
    replay = with_errors(prioritised(["......"], 4), [1, 2], [0, 0])
    np.testing.assert_allclose(replay.priorities.values[:, 0], [1, 1, 1e-6**0.6, 1], rtol=1e-5)


def test_a_blank_row_is_never_drawn_however_unevenly_the_environments_are_filled():
    (picks, _), _ = jax.device_get(draw(prioritised(["T-T-T---", "........."], 14), (4, 64), 0.0, jax.random.key(0)))
    found = set(zip(picks.env.ravel().tolist(), picks.step.ravel().tolist(), strict=True))
    assert found == {(0, 0), (0, 1), (0, 2), *((1, i) for i in range(2, 9))}


def test_rounding_never_leads_to_an_entry_of_no_weight():
    random = np.random.default_rng(0)
    weights = np.float32(10 ** random.uniform(-6, 6, 5001) * (random.random(5001) < 0.1))
    assert (weights[jax.jit(in_proportion, static_argnums=1)(weights, (50, 4096), jax.random.key(0))] > 0).all()


def as_images(scripts):
    """Each frame of an environment has its own number in every pixel. A successor is the next step's observation."""
    whole = rollout_of(scripts, lambda *_: 0.0)
    valid = whole.transition.valid
    seen = np.cumsum(valid, axis=0) + np.cumsum(valid & whole.first, axis=0) + 100 * np.arange(len(scripts))
    observation, successor = (np.tile(np.uint8(part)[..., None, None], (8, 8)) for part in (seen, seen + 1))
    view, taken = dataclasses.replace(whole.view, observation=(observation,)), whole.transition
    return dataclasses.replace(whole, view=view, transition=dataclasses.replace(taken, successor=(successor,)))


@pytest.mark.parametrize(
    "scripts",
    [
        ["..T.C.B......T..C...........", "............C..T.....T.T...."],
        ["TTTTTTTTTTTTTTTTTTTTTTTT", "...C-..T-......T-..B-..."],
        ["........r..T....r.......", "...T..C.r...r..Cr...----"],
    ],
    ids=["long episodes", "one-step episodes and next-step resets", "restarts"],
)
def test_with_each_frame_stored_once_every_row_that_is_held_reads_as_if_it_were_stored_twice(scripts):
    whole = as_images(scripts)
    both = (after_each_block(whole, IMAGES, 24, share_frames=share) for share in (True, False))
    for once, twice in zip(*both, strict=True):
        assert (2 * once.held >= twice.held).all()
        steps = once.written - 1 - np.arange(12)[:, None] % np.asarray(once.held)
        found = [rows(replay, np.ravel(steps), np.tile([0, 1], 12), n_step=3) for replay in (once, twice)]
        jax.tree.map(np.testing.assert_array_equal, *found)
    assert once.held[1] == 12
    assert once.steps.rows.observation == (None,)


def test_the_default_size_is_a_million_or_what_fits(monkeypatch):
    monkeypatch.setattr(replay_module, "memory_bytes", lambda: 8e9)
    frames = spec_of(spaces.Box(0, 255, (84, 84, 4), np.uint8))
    sizes = [size_that_fits(spec, share_frames=True, runs=runs) for spec, runs in ((SPEC, 1), (frames, 1), (frames, 2))]
    assert sizes == [1_000_000, 70_000, 35_000]


@pytest.mark.exhaustive
def test_a_run_on_images_keeps_the_size_that_it_began_with_on_another_machine(monkeypatch, tmp_path):
    algorithm = sf.DQN(hidden_sizes=(2,), batch_steps=16, warmup_steps=16, minibatch_size=2)
    options = {"env_kwargs": {"discrete": True}, "eval_episodes": 0, "progress": False, "resume_if_exists": True}
    sizes = []
    for steps, memory in ((32, 1e6), (64, 1e7)):
        monkeypatch.setattr(replay_module, "memory_bytes", lambda memory=memory: memory)
        assert sf.train(algorithm, EverySpace, steps=steps, out=tmp_path, **options).steps == steps
        sizes.append(tomllib.loads((tmp_path / "config.toml").read_text())["replay_size"])
    assert 500 < sizes[0] == sizes[1] < 1000
