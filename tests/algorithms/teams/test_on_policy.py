"""On-policy methods on a team: MAPPO and IPPO."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from jax.flatten_util import ravel_pytree

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import with_spec
from surefoot.envs.tasks.pendulum import Pendulum
from surefoot.envs.team import team_of
from surefoot.experience.by_agent import with_team_state
from surefoot.testing.tasks import TwoEndings
from surefoot.testing.teams import Crew, team_of_one
from surefoot.updates.surrogate import Surrogate
from tests.algorithms.teams.toys import Errand
from tests.envs.team_toys import JaxShifts, Shifts
from tests.experience.walk import scrambled

TINY = {"hidden_sizes": (3,), "batch_steps": 10, "critic_epochs": 1}
QUIET = {"eval_episodes": 0, "progress": False}


def collected(algorithm, env, change=lambda learner: learner):
    """A learner, which `change` may alter before it plays; and its rollout in one environment."""
    source = resolve(env, {})[1]
    with Envs(with_spec(source, state_size=source.spec.team_state_size), 1, workers=0) as envs:
        state = envs.run(jax.jit(lambda: algorithm.init(envs, 99, jax.random.key(0))))
        state = dataclasses.replace(state, learner=change(state.learner))
        _, rollout = envs.run(jax.jit(lambda: algorithm.rollout_driver.collect(envs, state)))
    return state.learner, with_team_state(rollout)


def with_random_weights(learner):
    model = learner.model
    actor, network = jax.device_put(scrambled((model.actor, model.critic.network)))
    normaliser = jax.tree.map(lambda part: jnp.minimum(part, 1), model.normaliser)
    critic = dataclasses.replace(model.critic, network=network)
    return dataclasses.replace(
        learner, model=dataclasses.replace(model, actor=actor, critic=critic, normaliser=normaliser)
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("algorithm", [sf.PPO(**TINY), sf.TRPO(**TINY, recurrent=True, memory_size=2)], ids=type)
def test_a_team_of_one_learns_as_a_single_agent_does(algorithm):
    alone, team = (
        sf.train(algorithm, env, steps=40, num_envs=2, **QUIET) for env in (Pendulum, partial(team_of_one, Pendulum))
    )
    np.testing.assert_allclose(*(ravel_pytree(run.policy.model.actor)[0] for run in (alone, team)), atol=1e-4)
    np.testing.assert_allclose(alone.metrics["value_loss"], team.metrics["value_loss"], rtol=1e-3)


@pytest.mark.parametrize(
    ("reward", "early", "late", "joining"),
    [
        ("own", [1.5, 1, 0, 0], [1.875 + 8 / 16, 1.75 + 8 / 8, 1.5 + 8 / 4, 1 + 8 / 2], [0, 1.5 + 8 / 4, 1 + 8 / 2, 0]),
        ("team", *[[18.75 + 8 / 16, 17.5 + 8 / 8, 15 + 8 / 4, 10 + 8 / 2]] * 3),
    ],
)
def test_targets_as_agents_terminate_join_and_are_cut_off(reward, early, late, joining):
    """Every value is 8. An agent is paid 1 a step, and the team 10."""

    def with_values_of_8(learner):
        critic = learner.model.critic
        critic = dataclasses.replace(
            critic, targets=tuple(dataclasses.replace(own, mean=8.0) for own in critic.targets)
        )
        return dataclasses.replace(learner, model=dataclasses.replace(learner.model, critic=critic))

    shifts = {"early": (0, 2), "late": (0, 4), "joining": (1, 3)}
    algorithm = sf.PPO(**TINY, gamma=0.5, gae_lambda=1, reward=reward)
    env = partial(Shifts, shifts, cut=("late", "joining"), masks="info", team_reward="top", padded=True)
    batch = jax.jit(algorithm.estimate_advantages)(*collected(algorithm, env, with_values_of_8))
    (found,) = batch.estimates
    np.testing.assert_allclose((found.advantage + found.value)[:4, 0].T, [early, late, joining])
    np.testing.assert_array_equal(batch.samples.valid[:4].T, [[1, 1, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0]])


def test_cutting_one_agent_off_leaves_the_others_returns_as_they_are():
    algorithm = sf.PPO(**TINY, gamma=0.5, gae_lambda=1)

    def with_any_values(learner):
        critic = with_random_weights(learner).model.critic
        return dataclasses.replace(learner, model=dataclasses.replace(learner.model, critic=critic))

    env = partial(Shifts, {"early": (0, 2), "late": (0, 4)}, cut=("early",))
    (found,) = jax.jit(algorithm.estimate_advantages)(*collected(algorithm, env, with_any_values)).estimates
    np.testing.assert_allclose((found.advantage + found.value)[:4, 0, 1], [1.875, 1.75, 1.5, 1], atol=1e-5)


class Paying(Shifts):
    def step(self, actions):
        *outcome, _ = super().step(actions)
        return *outcome, {agent: {"cost": 1} for agent in self.possible_agents}


class JaxPaying(JaxShifts):
    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(info={"cost": dict.fromkeys(self.possible_agents, 1)})


@pytest.mark.parametrize("env", [Paying, JaxPaying])
def test_an_agents_cost_counts_the_same_whoever_else_is_present(env):
    assert sf.evaluate(lambda seen: dict.fromkeys(seen, 0), env, episodes=1).costs.tolist() == [[7 / 2]]


def test_a_model_whose_only_statistics_are_the_global_states_loads(tmp_path):
    spec = resolve(partial(team_of_one, TwoEndings), {})[1].spec
    policy = sf.Policy(sf.PPO(**TINY).make_model(dataclasses.replace(spec, state_size=2), jax.random.key(0)))
    sf.save(policy, tmp_path / "policy.safetensors")
    assert sf.load(tmp_path / "policy.safetensors") == policy


class Watched(Shifts):
    """Its global state is ten times the time."""

    def state(self):
        return np.float32([10 * self.time])


class JaxWatched(JaxShifts):
    def global_state(self, state):
        return {"clock": 10 * state}


@pytest.mark.parametrize("env", [Watched, JaxWatched])
def test_a_central_critic_reads_the_global_state_and_at_a_truncation_the_last_one(env):
    learner, rollout = collected(sf.PPO(**TINY), partial(env, cut=("late",)))
    assert learner.model.details()["state_size"] == 1
    assert rollout.view.observation[-1][:6].ravel().tolist() == [0, 10, 20, 30, 40, 0]
    assert rollout.transition.successor[-1][:6].ravel().tolist() == [10, 20, 30, 40, 50, 10]


@pytest.mark.parametrize("central", [True, False])
def test_only_a_central_critic_sees_other_agents_and_no_actor_does(central):
    learner, rollout = collected(
        sf.PPO(**TINY, central_critic=central), partial(Errand, "unequal"), with_random_weights
    )
    model, seen = learner.model, [part[0] for part in rollout.view.observation]
    team = team_of(model.spec)
    (leaf,) = team.groups[0].observation_leaves[0]

    @jax.jit
    def outputs(shift):
        moved = [part + shift if i == leaf else part for i, part in enumerate(seen)]
        modes = model.actor.step(model.normaliser(moved), None, None)[0].mode()
        means = jnp.concatenate([group[0].sum(axis=-1) for group in modes], axis=-1)
        return means[0], model.critic.network.step(model.for_critic(moved), None)[0].ravel()

    actions, values = np.array(outputs(0.0)) != np.array(outputs(0.5))
    assert (actions.tolist(), values.tolist()) == ([True, False, False], [True, central, central])


@pytest.mark.parametrize("sharing", ["trunk", "full", "none"])
def test_with_memory_the_update_sees_the_policy_that_played_and_its_fisher_matrix_is_the_kls_curvature(sharing):
    algorithm = sf.TRPO(**TINY, recurrent=True, memory_size=2, sequence_length=4, sharing=sharing)
    learner, rollout = collected(algorithm, partial(Errand, "mixed"), with_random_weights)
    model = learner.model

    @jax.jit
    def measured():
        samples = algorithm.estimate_advantages(learner, rollout).samples
        surrogate, seen = Surrogate(model.actor, samples), model.normaliser(rollout.view.observation)
        played = model.actor.step(seen, None, rollout.memory, rollout.first)[0].log_prob(rollout.action)
        again = jnp.where(samples.valid, surrogate.old.log_prob(samples.action) - samples.arrange(played), 0)
        vector, slope = jnp.cos(surrogate.params), jax.grad(lambda params: surrogate.kl(surrogate.distribution(params)))
        return again, surrogate.fisher_product(1, None)(vector), jax.jvp(slope, (surrogate.params,), (vector,))[1]

    again, product, curvature = measured()
    np.testing.assert_allclose(again, 0, atol=1e-5)
    np.testing.assert_allclose(product, curvature, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "env", "message"),
    [
        (sf.PPO(central_critic=False), Pendulum, "central_critic applies only to a team"),
        (sf.PPO(share_encoder=True), Crew, "Leave share_encoder out"),
        (sf.VPG(estimator="state"), Crew, "An estimator serves one agent"),
        (sf.PicCoLO(), Crew, "trains one agent.*PPO"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(algorithm, env, message):
    with pytest.raises(sf.SurefootError, match=message):
        sf.train(algorithm, env, steps=1, **QUIET)


@pytest.mark.exhaustive
def test_a_team_with_memory_resumes_exactly_fine_tunes_and_exports_as_it_acts(tmp_path):
    algorithm = sf.PPO(**TINY, recurrent=True, memory_size=2, learning_rate=0.05, schedule="constant")
    whole, _ = (sf.train(algorithm, Crew, steps=n, num_envs=2, out=tmp_path / str(n), **QUIET) for n in (40, 20))
    assert sf.resume(tmp_path / "20", 40, env=Crew, progress=False).policy == whole.policy
    assert sf.train(algorithm, Crew, steps=1, num_envs=2, start_from=tmp_path / "40", **QUIET).policy != whole.policy
    sf.export(whole.policy, tmp_path / "team.onnx")
    session, actor, memory = (
        onnxruntime.InferenceSession(tmp_path / "team.onnx"),
        whole.policy.start(),
        np.zeros((1, 6), "f"),
    )
    for present in (Crew.possible_agents, ("left", "right")):
        action = actor.act(dict.fromkeys(present, (1.0,)), action_mask={"scout": [1, 0, 1]})
        given = {agent: np.float32([[agent in present]]) for agent in Crew.possible_agents}
        given |= {"present": np.int32([[agent in present for agent in Crew.possible_agents]]), "memory": memory}
        left, memory = session.run(["action.left", "next_memory"], given | {"allowed.scout": np.int32([[1, 0, 1]])})
        assert left[0] == pytest.approx(action["left"], abs=1e-5)


class Budget(sf.Env):
    """For ten steps, three agents each take an amount x. The team earns the mean of x − x²/2, and pays Σx.

    Unlimited, each takes 1. Within a limit of 12 each takes 0.4, which earns 3.2.
    """

    possible_agents, max_episode_steps = (0, 1, 2), 10
    observation_space = dict.fromkeys(possible_agents, spaces.Box(0, 1, (1,)))
    action_space = dict.fromkeys(possible_agents, spaces.Box(-2, 2, (1,)))

    def reset(self, key):
        return (), dict.fromkeys(self.possible_agents, jnp.zeros(1))

    def step(self, state, action, key):
        rewards = {agent: x - x**2 / 2 for agent, x in action.items()}
        return state, sf.Outcome(self.reset(key)[1], rewards, info={"cost": sum(action.values())})


@pytest.mark.exhaustive
def test_cpo_brings_a_team_to_its_constrained_optimum():
    algorithm = sf.CPO(cost_limit=12, hidden_sizes=(8,), batch_steps=2000, gamma=0.5, critic_epochs=2)
    run = sf.train(algorithm, Budget, steps=200_000, progress=False)
    assert run.verdict.status == "met"
    assert sf.evaluate(run.policy, Budget, episodes=500).mean_return > 0.9 * 3.2


def test_a_cost_function_of_a_python_team_gets_dicts_by_agent():
    score = sf.evaluate(
        lambda seen: dict.fromkeys(seen, 0), Shifts, episodes=2, cost=lambda _, actions, *__: len(actions)
    )
    assert score.costs.tolist() == [[7], [7]]
