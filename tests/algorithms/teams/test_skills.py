"""MERL's gradient learner."""

import dataclasses

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot import trees
from surefoot.algorithms.teams.gradient_learner import GradientLearner
from surefoot.envs.team import team_of
from surefoot.networks.sharing import SharedNetwork
from tests.algorithms.off_policy.learners import BATCH, NOISE, TINY, flat, same
from tests.algorithms.teams.toys import constant, randomised, shapes, spec_of
from tests.experience.test_agent_replay import blank, filled

TD3 = sf.TD3(**TINY, policy_delay=2, minibatch_size=3, normalise_observations=False)


def with_weights(like):
    model, targets = randomised((like.model, like.targets))
    return dataclasses.replace(constant(like), model=model, targets=targets)


def learner_of(team, sharing):
    return with_weights(
        shapes(lambda key: GradientLearner.make_learner(TD3, team_of(spec_of(team)).groups[0], sharing, key))
    )


def test_a_team_of_one_takes_the_same_step_as_td3():
    alone = with_weights(shapes(lambda key: TD3.init_learner(team_of(spec_of("one")).groups[0].spec, key)))
    batch = dataclasses.replace(BATCH, costs=BATCH.costs[:, :0])
    ours, theirs = jax.jit(lambda *both: [TD3.update(own, batch, NOISE) for own in both])(
        learner_of("one", "trunk"), alone
    )
    assert not same(alone.model.actor, theirs[0].model.actor)
    np.testing.assert_allclose(flat(ours), flat(theirs), atol=1e-5)


@pytest.mark.parametrize(("sharing", "of_critics"), [("trunk", "full"), ("full", "full"), ("none", "none")])
def test_critics_are_shared_unless_nothing_is(sharing, of_critics):
    learner = learner_of("pair", sharing)
    actors = learner.model.actor, learner.targets.actor, learner.actor_opt_state
    critics = learner.model.critics, learner.targets.critics, learner.critic_opt_state
    assert [network.sharing for network in trees.find(actors, SharedNetwork)] == [sharing] * 4
    assert [network.sharing for network in trees.find(critics, SharedNetwork)] == [of_critics] * 8


@pytest.fixture(scope="module")
def practise():
    learner = learner_of("pair", "trunk")
    key = jax.random.key(0)
    compiled = jax.jit(lambda learners, count: learners.trained(TD3, lambda seen: seen, count, 0.0, 1.0, key))
    return learner, lambda replay, count: jax.device_get(compiled(GradientLearner(learner, replay), count))


def test_every_head_moves_on_every_second_update(practise):
    before, trained = practise
    (once, _), (twice, _) = trained(filled(), 1), trained(filled(), 2)
    assert same(before.model.actor, once.learner.model.actor)
    old, new = (one.model.actor.network.network.head.bias for one in (before, twice.learner))
    assert (old != new).all()


@pytest.mark.parametrize("count", [0, 64, 131])
def test_it_takes_exactly_the_updates_that_are_owed(practise, count):
    learners, values = practise[1](filled(), count)
    assert (learners.learner.updates, learners.learner.actor_opt_state.count) == (count, count // 2)
    assert (values["critic_loss"] > 0) == (count > 0)


def test_an_empty_replay_teaches_nothing(practise):
    before, trained = practise
    assert same(trained(blank(), 5)[0].learner, before)
