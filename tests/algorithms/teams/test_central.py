"""MADDPG's and MATD3's updates."""

import dataclasses
import functools
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.algorithms.teams.base import JointBatch
from surefoot.envs.batch import Agents
from surefoot.envs.team import team_of
from surefoot.experience.replay import Step
from surefoot.maths.moments import Moments
from tests.algorithms.off_policy.learners import flat, run, same, slope
from tests.algorithms.teams.toys import Errand, at, constant, normal, randomised, shapes, spec_of

ROWS = 4
TINY = {"hidden_sizes": (3,), "activation": "tanh", "gamma": 0.95, "tau": 0.01, "normalise_observations": False}
TINY |= {"sharing": "trunk", "reward": "own", "learning_rate": 0.02, "critic_learning_rate": 0.05}
MADDPG, MATD3 = sf.MADDPG(**TINY), sf.MATD3(**TINY, target_noise=0.2, target_noise_clip=0.5, policy_delay=2)
EVERYONE = np.ones((ROWS, 2), bool)
PAIR = JointBatch(
    observation=((normal(1, 2, ROWS, 2),),),
    action=np.tanh(normal(2, ROWS, 2)),
    acted=np.array([[1, 1], [1, 1], [1, 1], [0, 1]], bool),
    reward=normal(3, ROWS, 2),
    successor=((normal(4, 2, ROWS, 2),),),
    remains=np.array([[1, 1], [1, 1], [0, 1], [0, 1]], bool),
    counts=np.array([[1, 1], [1, 1], [1, 1], [0, 1]], bool),
    continues=np.array([[1, 1], [1, 1], [0, 1], [1, 0]], bool),
)
NOISE = 3 * normal(5, 2, ROWS, 2)
update = jax.jit(lambda algorithm, *rest: algorithm.update(*rest), static_argnums=0)


@functools.cache
def learner_of(algorithm, team="pair", updates=2):
    """Every network has other weights than its target, so that using one for the other shows."""
    like = shapes(lambda key: algorithm.init_learner(spec_of(team), key))
    moments = {name: constant(getattr(like, name)) for name in ("actor_opt_state", "critic_opt_state")}
    return dataclasses.replace(
        randomised(like), **moments, rewards=Moments.empty((len(spec_of(team).agents),)), updates=np.int32(updates)
    )


def act(actor, seen):
    network = actor.groups[0].network.network
    own = (eqx.tree_at(lambda old: old.head, network, at(network.head, i)) for i in range(2))
    return np.tanh(np.concatenate(list(map(run, own, seen[0][0])), axis=1))


def value(critic, seen, action, present):
    return run(critic, present, *(seen[0][0] * present.T[..., None]), action * present)[:, 0]


@pytest.mark.parametrize("algorithm", [MADDPG, MATD3], ids=["MADDPG", "MATD3"])
def test_an_update_follows_the_equations(algorithm):
    before, batch = learner_of(algorithm), PAIR
    after, values = jax.device_get(update(algorithm, before, batch, NOISE))
    smoothing = np.clip(0.2 * NOISE[0], -0.5, 0.5) if algorithm is MATD3 else 0
    following = batch.successor, np.clip(act(before.target_actor, batch.successor) + smoothing, -1, 1), batch.remains
    least = np.min([[value(at(stack, i), *following) for i in range(2)] for stack in before.target_critics], axis=0).T
    target = batch.reward + 0.95 * batch.continues * least

    def critic_loss(critics):
        errors = [
            (value(at(stack, i), batch.observation, batch.action, batch.acted) - target[:, i])[batch.counts[:, i]]
            for stack in critics
            for i in range(2)
        ]
        return sum(np.mean(error**2) for error in errors) / 2

    def actor_loss(actor):
        actions = np.where(np.eye(2, dtype=bool)[:, None], act(actor, batch.observation), batch.action)
        q = [value(at(after.critics[0], i), batch.observation, actions[i], batch.acted) for i in range(2)]
        return -np.mean([own[batch.acted[:, i]].mean() for i, own in enumerate(q)])

    assert values["critic_loss"] == pytest.approx(critic_loss(before.critics), rel=1e-4)
    for loss, old, new, moments, rate in (
        (critic_loss, before.critics, after.critics, after.critic_opt_state, 0.05),
        (actor_loss, before.model.actor, after.model.actor, after.actor_opt_state, 0.02),
    ):
        gradient = slope(loss, old)
        np.testing.assert_allclose(10 * flat(moments.mu), gradient, rtol=2e-3, atol=2e-5)
        clear = np.abs(gradient) > 1e-3
        np.testing.assert_allclose((flat(old) - flat(new))[clear], rate * np.sign(gradient[clear]), rtol=1e-3)
    old, new = (flat((one.target_actor, one.target_critics)) for one in (before, after))
    np.testing.assert_allclose(new, 0.99 * old + 0.01 * flat((after.model.actor, after.critics)), atol=1e-6)


def test_between_its_turns_matd3_moves_only_its_critics():
    before = dataclasses.replace(learner_of(MATD3), updates=np.int32(3))
    after, _ = update(MATD3, before, PAIR, NOISE)
    for name in ("model", "actor_opt_state", "target_actor", "target_critics"):
        assert same(getattr(before, name), getattr(after, name))
    assert not any(map(same, before.critics, after.critics))


def test_matd3_bootstraps_from_the_lesser_twin_with_each_agents_own_reward():
    def flat_critics(*heights):
        zero = constant(learner_of(MATD3).critics[0])
        return tuple(eqx.tree_at(lambda c: c.network.head.bias, zero, own[:, None]) for own in np.float32(heights).T)

    critics, targets = flat_critics((4.8, 4.8), (2.8, 1.8)), flat_critics((4, 6), (6, 4))
    learner = dataclasses.replace(learner_of(MATD3), critics=critics, target_critics=targets)
    batch = dataclasses.replace(PAIR, reward=np.float32([[1, -1]] * ROWS), continues=EVERYONE)
    assert update(MATD3, learner, batch, NOISE)[1]["critic_loss"] == pytest.approx(1 / 2)


def test_garbage_where_an_agent_is_absent_changes_nothing():
    garbage = dataclasses.replace(
        PAIR,
        observation=((np.where(PAIR.acted.T[..., None], PAIR.observation[0][0], 1e9),),),
        successor=((np.where(PAIR.remains.T[..., None], PAIR.successor[0][0], np.nan),),),
        action=np.where(PAIR.acted, PAIR.action, np.nan),
        reward=np.where(PAIR.acted, PAIR.reward, np.nan),
    )
    assert same(*(update(MATD3, learner_of(MATD3), batch, NOISE) for batch in (PAIR, garbage)))


def test_a_batch_with_no_live_rows_has_no_loss():
    before = learner_of(MATD3)
    after, values = update(MATD3, before, dataclasses.replace(PAIR, acted=~EVERYONE, counts=~EVERYONE), NOISE)
    assert values["critic_loss"] == 0
    assert same((before.model, before.critics), (after.model, after.critics))


class Product(eqx.Module):
    """A stack of critics, each of which gives a multiple of the product of the first two actions."""

    factor: jax.Array

    def __call__(self, observation, action, present):
        return self.factor * action[:, 0] * action[:, 1]


def test_an_actor_answers_the_replayed_actions_of_the_others_and_moves_only_its_own_head():
    actor = constant(learner_of(MADDPG).model.actor)
    actor = eqx.tree_at(lambda old: old.groups[0].network.network.head.bias, actor, np.float32([[0], [-3]]))
    critics = (Product(jnp.array([1.0, 0])),)
    batch = dataclasses.replace(PAIR, action=np.full((ROWS, 2), 0.5, "f"), acted=EVERYONE)
    gradient = jax.jit(jax.grad(lambda actor: 2 * MADDPG.actor_loss(actor, critics, batch, NOISE[1])))(actor)
    np.testing.assert_array_equal(gradient.groups[0].network.network.head.bias, [[-0.5], [0]])


def rows_of(team, present, next_present, terminated, ended):
    spec, count = spec_of(team), len(present)
    seen = [np.ones((count, *leaf.shape), leaf.narrow_dtype) for leaf in spec.observations.leaves]
    at_leaf = team_of(spec).present_leaf
    before, after = ((*seen[:at_leaf], np.int32(flags), *seen[at_leaf + 1 :]) for flags in (present, next_present))
    agents = Agents(normal(6, count, len(spec.agents)), np.array(terminated, bool))
    return Step(before, None, np.arange(count, dtype="f"), None, after, np.array(ended, bool), None, agents)


@pytest.mark.parametrize("reward", ["own", "team"])
def test_who_counts_and_who_bootstraps_as_agents_leave(reward):
    """The rows: both go on; the first terminates; the first is cut off; the second goes on alone; it terminates."""
    present, terminated = [[1, 1]] * 3 + [[0, 1]] * 2, [[0, 0], [1, 0], [0, 0], [0, 0], [0, 1]]
    rows = rows_of("pair", present, [[1, 1]] + [[0, 1]] * 3 + [[0, 0]], terminated, [0, 0, 0, 0, 1])
    batch = jax.jit(lambda *given: sf.MADDPG(**TINY | {"reward": reward}).normalise(*given))(learner_of(MADDPG), rows)
    np.testing.assert_array_equal(batch.acted, present)
    np.testing.assert_array_equal(batch.remains, [[1, 1], [0, 1], [1, 1], [0, 1], [0, 0]])
    own = present, 1 - np.array(terminated), rows.agents.reward
    team = np.ones((5, 2)), [[1, 1]] * 4 + [[0, 0]], np.tile(rows.reward[:, None], 2)
    np.testing.assert_array_equal((batch.counts, batch.continues, batch.reward), own if reward == "own" else team)


def test_in_an_unequal_team_each_critic_is_asked_about_its_own_agents_entries_and_a_choice_is_one_hot():
    model, replayed = learner_of(MADDPG, "mixed").model, np.full((1, 5), 7, "f")
    rows = dataclasses.replace(rows_of("mixed", [[1] * 3], [[1] * 3], [[0] * 3], [0]), action=replayed)

    first_asked = {}

    class Spy(eqx.Module):
        slot: jax.Array

        def __call__(self, observation, action, present):
            jax.debug.callback(
                lambda slot, own: first_asked.setdefault(int(slot), own), self.slot, action[0], ordered=True
            )
            return 0 * action[:, 0]

    @jax.jit
    def asked(model):
        batch = MADDPG.normalise(types.SimpleNamespace(model=model), rows)
        loss = MADDPG.actor_loss(model.actor, (Spy(jnp.arange(3)),), batch, np.float32([[0, 0, -4, 4, -4]]))
        return loss, model.actor(batch.observation).groups[1].centre

    loss, logits = jax.device_get(asked(model))
    actions = np.array([first_asked[slot] for slot in team_of(model.spec).order])
    np.testing.assert_array_equal(actions != 7, [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 1, 1]])
    np.testing.assert_array_equal(actions[2, 2:], [0, 1, 0])
    assert loss == pytest.approx(1e-3 * np.mean(logits**2) / 3, rel=1e-4)


def test_a_team_takes_its_epochs_on_minibatches_from_the_top_decile():
    sizes = {"hidden_sizes": (), "batch_steps": 16, "minibatch_size": 4, "warmup_steps": 16, "replay_size": 64}
    algorithm = sf.MATD3(**sizes, epochs=3, top_reward_share=0.5)
    log = sf.train(algorithm, Errand(), steps=48, eval_episodes=0, progress=False).metrics
    assert log["gradient_steps"].tolist() == [0, 6, 12]
    assert np.isfinite([log["replay_reward_max"][1:], log["actor_loss"][1:]]).all()
