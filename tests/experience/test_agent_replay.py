import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from surefoot.envs.envs import Envs
from surefoot.envs.team import team_of
from surefoot.experience.agent_replay import AgentReplay
from surefoot.experience.population import Timestep
from surefoot.experience.replay import Picks
from surefoot.experience.sampling import Sampling
from surefoot.experience.store import settled
from tests.algorithms.teams.toys import LEAVES_AT, LENGTH, constant, source_of, spec_of

TEAM = team_of(spec_of("pair"))
EPISODES = 4


def blank():
    return constant(jax.eval_shape(lambda: AgentReplay.blank(TEAM.groups[0], size=1, episodes=EPISODES, length=LENGTH)))


@functools.cache
def filled():
    """Agent i's action in episode e is i + e/10, and that episode's score is 100 + e."""
    action = np.float32(np.arange(2) + np.arange(EPISODES)[:, None] / 10)

    def play(replay, key):
        def step(env, _):
            after, taken = envs.batch().step(env, (action[:, :1],) * 2, key)
            return after, Timestep(None, env.view, action, taken)

        steps = jax.lax.scan(step, envs.batch().reset(key), length=LENGTH)[1]
        return replay.adding(
            TEAM, 0, jax.tree.map(lambda part: part.swapaxes(0, 1), steps), 100.0 + jnp.arange(EPISODES)
        )

    with Envs(source_of("pair"), EPISODES) as envs:
        return jax.device_get(settled(jax.jit(play)(blank(), jax.random.key(0))))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _drawn(replay, by_reward, by_return):
    picks, _ = replay.draw(Sampling(by_reward, by_return), (2, 200), 0.0, jax.random.key(0))
    return replay.table.minibatch(Picks(picks.step[1], picks.env[1]), gamma=0.5)


def drawn(replay, by_reward=0.0, by_return=0.0):
    """One minibatch, shaped (agent, row)."""
    batch = jax.device_get(_drawn(replay, by_reward, by_return))
    return jax.tree.map(lambda part: part.reshape(2, 200, *part.shape[1:]), batch)


def test_each_agent_draws_its_own_steps_with_its_own_reward_and_its_teams_score():
    batch = drawn(filled())
    (agent, time), episode = np.moveaxis(batch.observation[0], -1, 0), batch.episode_return - 100
    assert (agent == [[0], [1]]).all()
    for own, length in enumerate([LEAVES_AT, LENGTH]):
        assert set(zip(episode[own], time[own], strict=True)) == set(np.ndindex(EPISODES, length))
    np.testing.assert_array_equal(batch.reward, 10 * agent + time + 1)
    np.testing.assert_array_equal(batch.successor[0], batch.observation[0] + [0, 1])
    np.testing.assert_allclose(batch.action[..., 0], agent + episode / 10, rtol=1e-6)
    assert batch.finished.all()


def test_only_the_leaving_step_of_the_one_that_leaves_stops_bootstrapping():
    batch = drawn(filled())
    leaving = (batch.observation[0] == [0, LEAVES_AT - 1]).all(axis=-1)
    np.testing.assert_array_equal(batch.discount, np.where(leaving, 0, 0.5))


def test_an_agents_best_tenth_is_among_its_own_steps():
    batch = drawn(filled(), 0.25, 0.25)
    assert (batch.observation[0][..., 0] == [[0], [1]]).all()
    assert (batch.reward[:, :50] == [[LEAVES_AT], [10 + LENGTH]]).all()
    assert (batch.episode_return[:, 50:100] == 100 + EPISODES - 1).all()
    assert len(np.unique(batch.episode_return[:, 100:])) == EPISODES


def test_an_agent_that_has_not_acted_yet_borrows_real_steps():
    table = dataclasses.replace(filled().table, written=np.repeat(np.int32([0, LENGTH]), EPISODES))
    assert (drawn(AgentReplay(table, 2)).reward > 10).all()
