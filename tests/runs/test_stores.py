"""A replay in the training loop: written in place, saved whole whatever cuts the run, and carried on from."""

import signal

import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot import trees
from surefoot.envs.compiled_source import CompiledSource
from surefoot.envs.envs import Envs
from surefoot.experience.store import Store
from surefoot.storage.arrays import read_arrays
from surefoot.training.programs import single
from surefoot.training.programs.layout import Layout
from tests.algorithms.off_policy.toys import Diary, Watcher, train
from tests.experience.walk import Walk

SLOTS, BATCH = 20, 8
ALGORITHM = Watcher(
    hidden_sizes=(2,),
    minibatch_size=4,
    batch_steps=BATCH,
    updates_per_step=0.25,
    warmup_steps=16,
    replay_size=SLOTS,
    noise_std=0.0,
    schedule="linear",
)


def saved(folder):
    header, arrays = read_arrays(folder / "checkpoint.safetensors", "checkpoint")
    return arrays | {"steps_taken": header["totals"]["steps"]}


def column(arrays, name):
    """A column of the saved replay, with what was due written in."""
    rows = arrays[f"replay.steps.rows.{name}"][:, 0].copy()
    rows[arrays["replay.steps.due_slots"][:, 0]] = arrays[f"replay.steps.due.{name}"][:, 0]
    return rows


def assert_ring_holds(arrays, actions):
    assert arrays["replay.written"].tolist() == [arrays["steps_taken"]] == [len(actions)]
    ring = {i % SLOTS: action for i, action in enumerate(actions)}
    np.testing.assert_allclose(column(arrays, "action"), list(ring.values()), atol=1e-5)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A run whose environment raises in its fourth update, is interrupted in its sixth, and then finishes."""
    folder, found = tmp_path_factory.mktemp("run"), {"checkpoints": [], "addresses": [], "actions": []}

    def watched(layout, leaves, settled=Layout.settled):
        leaves = settled(layout, leaves)
        rows = jax.tree.leaves(layout.state(leaves).replay.steps.rows)
        found["addresses"].append([part.unsafe_buffer_pointer() for part in rows])
        return leaves

    def cut_by(failure, updates):
        """An environment that calls `failure` three steps after that many updates."""
        env, ends = Diary(), []

        def before_step(count):
            if len(ends) == updates and count == ends[-1] + 3:
                failure()

        def callback(update):
            ends.append(len(env.sent))
            found["actions"].extend(env.last_actions(BATCH))
            found["checkpoints"].append(saved(folder))

        env.before_step = before_step
        return {"env": env, "callback": callback}

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Layout, "settled", watched)
        train(ALGORITHM, **cut_by(lambda: 1 / 0, 3), steps=64, out=folder, checkpoint_seconds=0)
    found["raised"] = saved(folder)
    with pytest.raises(KeyboardInterrupt):
        sf.resume(folder, algorithm=ALGORITHM, **cut_by(lambda: signal.raise_signal(signal.SIGINT), 2), progress=False)
    found["interrupted"] = saved(folder)
    found["run"] = sf.resume(folder, algorithm=ALGORITHM, **cut_by(None, -1), progress=False)
    return found | {"finished": saved(folder)}


def test_a_checkpoint_holds_only_the_rows_that_are_filled(history):
    first = history["checkpoints"][0]
    assert {len(array) for name, array in first.items() if name.startswith("replay.steps.rows.")} == {BATCH}
    assert_ring_holds(first, history["actions"][:BATCH])


@pytest.mark.parametrize(("moment", "steps"), [("raised", 24), ("interrupted", 40), ("finished", 64)])
def test_the_saved_ring_holds_the_steps_of_every_whole_update_and_no_others(history, moment, steps):
    assert_ring_holds(history[moment], history["actions"][:steps])


def test_a_resumed_run_has_no_second_warm_up_and_keeps_its_schedule(history):
    metrics, actions = history["run"].metrics, np.abs(history["actions"])
    assert metrics["gradient_steps"].tolist() == [0, 0, 2, 4, 6, 8, 10, 12]
    np.testing.assert_allclose(metrics["decay"][2:], 1 - np.arange(2, 8) / 8)
    assert actions[:16].max() > 0.5
    assert actions[16:].max() < 0.1


def test_the_episode_that_a_resume_cut_short_is_not_joined_to_the_next(history):
    arrays, steps = history["interrupted"], np.arange(20, 28) % SLOTS
    assert column(arrays, "observation.0")[steps, 0].tolist() == [0, 1, 2, 3, 0, 1, 2, 3]
    assert column(arrays, "episode")[steps].tolist() == [4] * 4 + [5] * 4
    assert arrays["replay.spans.rows.finished"][3:6, 0].tolist() == [True, False, True]


def test_the_table_stays_where_it_is_through_updates_and_checkpoints(history):
    assert history["addresses"] == history["addresses"][:1] * 4


def test_the_compiled_step_holds_no_copy_of_the_table(monkeypatch):
    class Wide(Walk):
        observation_space = spaces.Box(0.0, 9.0, (256,))

        def reset(self, key):
            state, seen = super().reset(key)
            return state, seen.repeat(128)

        def step(self, state, action, key):
            state, outcome = super().step(state, action, key)
            return state, sf.Outcome(state.repeat(128), outcome.reward, terminated=outcome.terminated)

    programs = []
    monkeypatch.setattr(single, "check_memory", programs.extend)
    settings = {"n_step": 2, "top_reward_share": 0.25, "top_return_share": 0.25, "replay_size": 20_000}
    algorithm = sf.DDPG(hidden_sizes=(2,), minibatch_size=4, batch_steps=4, **settings)
    skeleton = single.Program(algorithm, Envs(CompiledSource(Wide("gaussian"), ()), 2), 100).skeleton
    observations = 4 * trees.find(skeleton, Store)[0].rows.observation[0].size
    sizes = [compiled.memory_analysis() for compiled in programs]
    assert sum(size.argument_size_in_bytes for size in sizes) > 2 * observations
    assert sum(size.temp_size_in_bytes + size.output_size_in_bytes for size in sizes) < observations / 10
