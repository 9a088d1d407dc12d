"""Replays that are filled from scripts, one for each copy.

In a script "." is an ordinary step, T terminates, C is cut by a time limit, and B is both. "-" is not a valid step,
and "r" is the first step after its copy was restarted in mid-episode, as when a run is resumed.
"""

import collections
import functools
import re

import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.batch import Episode, Transition, View
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.experience import replay as replay_module
from surefoot.experience.replay import Picks, Replay
from surefoot.experience.rollout import Rollout
from surefoot.experience.store import settled

BLOCK, GAMMA = 4, 0.9


def spec_of(observations):
    return EnvSpec(Space.of(observations, "observation"), Space.of(spaces.Box(-1, 1, (1,)), "action"), num_costs=1)


SPEC = spec_of(spaces.Box(-np.inf, np.inf, (2,)))
add = jax.jit(Replay.adding)
minibatch = jax.jit(Replay.minibatch, static_argnames=("gamma", "n_step"))
uniform = jax.jit(Replay.uniform, static_argnums=1)


def rollout_of(scripts, reward):
    """Step i of copy c shows (c, i), leads to (c, i + 0.5), pays reward(c, i) and costs twice that."""
    longest = -(-max(map(len, scripts)) // BLOCK) * BLOCK
    columns = []
    for copy, script in enumerate(scripts):
        rows, i, length, total = [], 0, 0, 0.0
        for mark in script.ljust(longest, "-"):
            if mark == "r":
                length, total = 0, 0.0
            valid, first = mark != "-", length == 0
            paid, shown = (reward(copy, i), i) if valid else (0.0, -99)
            i, length, total = i + valid, length + valid, total + paid
            episode = Episode(total, length, np.array([2.0 * total]))
            successor, costs = (np.array([copy, shown + 0.5]),), np.array([2.0 * paid])
            taken = Transition(successor, paid, costs, np.zeros(1), mark in "TB", mark in "CB-", valid, episode)
            rows.append(
                Rollout(View((np.array([copy, 1.0 * shown]),), None), first, None, np.array([shown / 64]), taken)
            )
            if mark in "TCB":
                length, total = 0, 0.0
        columns.append(jax.tree.map(lambda *parts: np.array(parts), *rows))
    return jax.tree.map(lambda *parts: np.stack(parts, axis=1), *columns)


@functools.cache
def blank(spec, size, num_envs, **more):
    return jax.jit(lambda: Replay.blank(spec, size=size, num_envs=num_envs, block=BLOCK, **more))


def filling(scripts, size, reward=lambda copy, i: 1.0 + i + 100 * copy):
    """The replay after each block."""
    replay, whole = blank(SPEC, size, len(scripts))(), rollout_of(scripts, reward)
    for start in range(0, len(whole.first), BLOCK):
        replay = settled(add(replay, jax.tree.map(lambda part, start=start: part[start : start + BLOCK], whole)))
        yield replay


def filled(*arguments, **named):
    return list(filling(*arguments, **named))[-1]


def rows(replay, steps, num_envs=0, n_step=1):
    picks = Picks(*np.int32(np.broadcast_arrays(steps, num_envs)))
    return jax.device_get(minibatch(replay, picks, gamma=GAMMA, n_step=n_step))


def drawn(replay):
    """How often each (copy, step) comes up in 6,000 draws, going by what its row shows."""
    picks = jax.device_get(uniform(replay, (6000,), jax.random.key(0)))
    return collections.Counter(map(tuple, rows(replay, *picks).observation[0].tolist()))


def test_the_oldest_rows_are_overwritten_first():
    assert set(drawn(filled(["......"], 4))) == {(0, 2), (0, 3), (0, 4), (0, 5)}


def test_a_blank_row_is_never_drawn():
    assert set(drawn(filled(["...", ""], 14))) == {(0, 0), (0, 1), (0, 2)}


@pytest.mark.parametrize("scripts", [["T-T-T---", "........."], ["", ".T-."]])
def test_every_row_is_as_likely_as_any_other_however_unevenly_the_copies_are_filled(scripts):
    counts = [len(script.replace("-", "")) for script in scripts]
    held = {(copy, i) for copy, count in enumerate(counts) for i in range(count)[-7:]}
    seen = drawn(filled(scripts, 14))
    assert set(seen) == held
    np.testing.assert_allclose(list(seen.values()), 6000 / len(held), rtol=0.15)


@pytest.mark.parametrize(("script", "target"), [(".", 10), ("C", 10), ("T", 1), ("B", 1)])
def test_only_a_termination_stops_the_bootstrap(script, target):
    batch = rows(filled([script + "."], 4), [0])
    assert batch.reward + batch.discount * 10 == pytest.approx([target])
    assert batch.successor[0].tolist() == [[0, 0.5]]


@pytest.mark.parametrize(("script", "target", "steps"), [("....", 12.52, 3), (".T..", 2.8, 2), (".C..", 10.9, 2)])
def test_three_step_targets_stop_at_an_ending(script, target, steps):
    batch = rows(filled([script], 4), [0], n_step=3)
    assert batch.reward + batch.discount * 10 == pytest.approx([target])
    assert batch.successor[0].tolist() == [[0, steps - 0.5]]


def walked(script, copy, start, n_step):
    """What the row of a step should hold, found by walking along its episode."""
    episode = next(found for found in re.finditer(r"r?\.*[TCB]|r\.*|\.+", script) if found.end() > start)
    window = range(start, min(start + n_step, episode.end()))
    reward = sum(GAMMA ** (i - start) * (1 + i + 100 * copy) for i in window)
    discount = 0 if script[window[-1]] in "TB" else GAMMA ** len(window)
    total = sum(1 + i + 100 * copy for i in range(*episode.span()))
    over = episode.group()[-1] in "TCB"
    return [copy, start, start / 64, reward, 2 * reward, copy, window[-1] + 0.5, discount, total, over]


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize(
    "scripts",
    [
        ["..T.C.B......T..C...........", "............C..T.....T.T...."],
        ["T-T-T-T-T-T-T-T-T-T-T-T-", "...C-..T-......T-..B-..."],
        ["TTTTTTTTTTTTTTTT", ".T------....C-.."],
        ["........r..T....r...", "...T..C.r...r..Cr..."],
    ],
    ids=["long episodes", "next-step resets", "one-step episodes and an idle block", "restarts"],
)
def test_after_every_block_each_row_is_what_a_walk_along_its_episode_finds(scripts, n_step):
    for blocks, replay in enumerate(filling(scripts, 14), 1):
        so_far = [script[: blocks * BLOCK].replace("-", "") for script in scripts]
        assert replay.written.tolist() == [len(script) for script in so_far]
        held = [(i, copy) for copy, script in enumerate(so_far) for i in range(len(script))[-7:]]
        held = (held * 14)[:14]
        batch = rows(replay, *np.transpose(held), n_step)
        found = [*batch.observation, batch.action, batch.reward, batch.costs, *batch.successor, batch.discount]
        found = np.column_stack([*found, batch.episode_return, batch.finished])
        np.testing.assert_allclose(found, [walked(so_far[copy], copy, i, n_step) for i, copy in held], rtol=1e-5)


def table_of(observations, size, num_envs=1, **more):
    return jax.eval_shape(
        lambda: Replay.blank(spec_of(observations), size=size, num_envs=num_envs, block=BLOCK, **more)
    )


@pytest.mark.parametrize(
    ("space", "stored"),
    [
        (spaces.Box(0, 255, (8, 8), np.uint8), np.uint8),
        (spaces.Box(0, 255, (3,), np.uint8), np.uint8),
        (spaces.Box(-999, 999, (3,), np.int16), np.int16),
        (spaces.Box(-1, 1, (3,), np.float16), np.float16),
        (spaces.MultiBinary(3), np.int8),
        (spaces.Box(-1, 1, (3,), np.float64), np.float32),
        (spaces.Discrete(3), np.int32),
    ],
    ids=str,
)
def test_an_observation_is_kept_in_its_own_dtype_up_to_32_bits(space, stored):
    table = table_of(space, 8, share_frames=False).steps.rows
    assert table.observation[0].dtype == table.successor[0].dtype == stored


def test_a_narrow_observation_comes_back_whole_in_the_dtype_that_networks_take():
    replay = blank(spec_of(spaces.Box(0, 255, (2,), np.uint8)), 4, 1)()
    rollout = rollout_of(["...."], lambda copy, i: 0.0)
    rollout = jax.tree.map(lambda part: 80 * part if part.shape == (4, 1, 2) else part, rollout)
    seen = rows(settled(add(replay, rollout)), [3]).observation[0]
    assert (seen.tolist(), seen.dtype) == ([[0, 240]], np.float32)


def test_a_hundred_thousand_small_images_take_100_mb():
    parts = jax.tree.leaves(table_of(spaces.Box(0, 255, (32, 32), np.uint8), 100_000))
    assert sum(part.size * part.dtype.itemsize for part in parts) == pytest.approx(102.4e6, rel=0.05)


def test_a_replay_too_large_for_memory_is_refused_with_its_size_before_it_is_allocated(monkeypatch):
    monkeypatch.setattr(replay_module, "memory_bytes", lambda: 8e9)
    monkeypatch.setattr(replay_module.Store, "blank", lambda *_: pytest.fail("It was allocated."))
    with pytest.raises(sf.SurefootError, match=r"1,000,000 steps would take 28\.3 GB.* 8\.0 GB.*replay_size"):
        Replay.blank(spec_of(spaces.Box(0, 255, (84, 84, 4), np.uint8)), size=10**6, num_envs=1, block=BLOCK)


@pytest.mark.parametrize("num_envs", [1, 16])
def test_the_size_that_a_refusal_suggests_is_accepted(monkeypatch, num_envs):
    monkeypatch.setattr(replay_module, "memory_bytes", lambda: 8e9)
    frames = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    with pytest.raises(sf.SurefootError) as refusal:
        table_of(frames, 10**6, num_envs)
    suggested = int(re.search(r"replay_size to ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert table_of(frames, suggested, num_envs).steps.slots * num_envs > 140_000


def test_a_replay_smaller_than_one_batch_is_refused():
    with pytest.raises(sf.SurefootError, match="replay_size=6 cannot hold the 8 steps"):
        Replay.blank(SPEC, size=6, num_envs=2, block=BLOCK)
