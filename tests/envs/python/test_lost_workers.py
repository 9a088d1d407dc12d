"""What the loss of a worker does to a batch and to a replay. tests/cluster/isolated kills real ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.envs.envs import Envs
from surefoot.envs.python import wire
from surefoot.envs.python.launch import WorkerLostError
from surefoot.envs.python.worker import Share
from surefoot.envs.resolve import resolve
from surefoot.experience.replay import Picks, Replay
from surefoot.experience.rollout import Rollout
from surefoot.experience.store import settled
from tests.runs.toys import Walk

KEY = jax.random.key(0)


def hiring(kind, *counts):
    """Workers in this process. Those that are sent these messages of that kind, counting from 1, are lost."""
    sent = []

    class Worker:
        def __init__(self, launch, label):
            self.share = Share()

        def send(self, *message):
            sent.append(message[0])
            self.message, self.lost = message, message[0] == kind and sent.count(kind) in counts

        def receive(self):
            if self.lost:
                raise WorkerLostError("It was lost.")
            return self.share.answer(*self.message)

        def dismiss(self):
            self.share.close()

        def end(self, deadline):
            pass

    return Worker


def play(batch, env, steps):
    def one(env, _):
        after, taken = batch.step(env, (jnp.zeros(batch.size, int),), KEY)
        return after, Rollout(env.view, env.first, None, jnp.zeros((batch.size, 2)), taken)

    return jax.lax.scan(one, env, length=steps)


def test_the_lost_episode_is_neither_scored_nor_joined_to_the_next():
    with Envs(resolve(Walk, {})[1], 2, workers=2, hire=hiring(wire.STEP, 8)) as envs, pytest.warns(match="was lost"):
        batch = envs.batch()
        env, rollout = jax.block_until_ready(jax.jit(lambda: play(batch, batch.reset(KEY), 12))())
    taken = rollout.transition
    assert env.steps.tolist() == [12, 11]
    assert rollout.view.observation[0][:, 1, 0].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 4, 5, 6, 0]
    assert np.flatnonzero(~taken.valid[:, 1]).tolist() == [3]
    assert np.flatnonzero(rollout.first[:, 1]).tolist() == [0, 4, 11]
    assert taken.episode.reward[taken.finished].tolist() == [7, 7]

    @jax.jit
    def added():
        return Replay.blank(envs.spec, size=40, num_envs=2, block=12).adding(rollout)

    rows = jax.jit(lambda replay: replay.minibatch(Picks(jnp.arange(5), jnp.ones(5, int)), gamma=1, n_step=3))(
        settled(added())
    )
    assert rows.reward.tolist() == [3, 2, 1, 3, 3]
    assert rows.discount.tolist() == [1] * 5
    assert rows.finished.tolist() == [False] * 3 + [True] * 2


def test_an_environment_that_a_restart_did_not_choose_learns_of_the_loss_at_its_next_step():
    def trajectory(batch):
        env, _ = play(batch, batch.reset(KEY), 2)
        return play(batch, batch.restart(env, jnp.array([True, False]), KEY), 2)[1]

    with Envs(resolve(Walk, {})[1], 2, workers=1, hire=hiring(wire.RESET, 2)) as envs, pytest.warns(match="was lost"):
        rollout = jax.device_get(jax.jit(lambda: trajectory(envs.batch()))())
    assert rollout.transition.valid.tolist() == [[True, False], [True, True]]
    assert rollout.view.observation[0][..., 0].tolist() == [[0, 2], [1, 0]]


def test_workers_that_never_deliver_a_step_are_not_replaced_for_ever():
    with Envs(resolve(Walk, {})[1], 1, workers=1, hire=hiring(wire.STEP, 2, 3, 4, 6, 7, 8, 9)) as envs:
        batch = envs.batch()
        with pytest.warns(match="was lost") as heard, pytest.raises(WorkerLostError, match="without a step"):
            envs.run(jax.jit(lambda: play(batch, batch.reset(KEY), 12)))
    assert len(heard) == 6
