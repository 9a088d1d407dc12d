import equinox as eqx
import jax
import numpy as np
import pytest
from gymnasium import spaces

from surefoot.envs.spaces import Space
from surefoot.envs.team import team_of
from surefoot.networks.network import Architecture, Network
from surefoot.networks.q_model import ActionStd
from surefoot.networks.sharing import shared
from surefoot.networks.team import TeamModel
from tests.algorithms.off_policy.learners import flat, run
from tests.algorithms.teams.toys import at, normal, randomised, shapes, spec_of

SEEN, EXTRA = normal(1, 3, 2, 4), normal(2, 3, 2, 1)


def stack_of(agents, inputs, hidden, extra=0):
    def one(key):
        space = Space.of(spaces.Box(-9, 9, (inputs,)), "observation")
        return Network(space, Architecture(hidden), 2, head_gain=1.0, extra_inputs=extra, key=key)

    return randomised(shapes(lambda key: jax.vmap(one)(jax.random.split(key, agents))))


def outputs(network):
    return network.step((SEEN.reshape(6, 4),), None, extra=EXTRA.reshape(6, 1))[0].reshape(3, 2, 2)


def test_the_parameters_of_eight_rovers():
    stack = stack_of(8, 75, (100, 100))
    assert [len(flat(shared(stack, sharing))) for sharing in ("trunk", "none", "full")] == [19_316, 143_216, 17_902]


@pytest.mark.parametrize("sharing", ["trunk", "full", "none"])
def test_each_agents_rows_pass_through_what_is_its_own_and_what_is_shared(sharing):
    stack = stack_of(3, 4, (5,), extra=1)
    for agent, found in enumerate(np.asarray(jax.jit(outputs)(shared(stack, sharing)))):
        trunk, head = at(stack, agent if sharing == "none" else 0), at(stack.head, 0 if sharing == "full" else agent)
        expected = run(eqx.tree_at(lambda old: old.head, trunk, head), SEEN[agent], EXTRA[agent])
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_agents_gradient_reaches_the_trunk_and_no_other_head():
    network = shared(stack_of(3, 4, (5,), extra=1), "trunk")
    gradient = jax.jit(jax.grad(lambda own: outputs(own)[1].sum()))(network).network
    assert [flat(at(gradient.head, agent)).any() for agent in range(3)] == [False, True, False]
    assert flat(gradient.hidden).all()


def test_in_an_unequal_team_an_agents_observation_changes_its_own_action_alone():
    spec = spec_of("unequal")
    form = {
        "architecture": Architecture((3,)),
        "std": ActionStd(),
        "sharing": "trunk",
        "normalise_observations": False,
    }
    model = randomised(shapes(lambda key: TeamModel.make(spec, **form, key=key)))
    # Row 0 is the same for everyone, and each later row differs in one agent's observation.
    rows = np.eye(4, dtype="f")[:, 1:]
    seen = {
        agent: rows[:, [i]] * np.ones(space.leaves[0].shape, "f")
        for i, (agent, space) in enumerate(team_of(spec).observations.items())
    }
    joint = tuple(spec.observations.split(team_of(spec).pack(seen, np.ones((4, 3), "i"), {})))
    sent = jax.jit(lambda model: model.actor.to_env(model.actor(model.normaliser(joint)).mode()))(model)
    actions = spec.actions.join(jax.device_get(sent))
    changed = [(actions[agent] != actions[agent][0]).any(axis=1) for agent in spec.agents]
    np.testing.assert_array_equal(np.transpose(changed), rows)
