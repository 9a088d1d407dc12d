"""A belief model acts alike in training, in `evaluate` and through `start()`."""

import csv

import equinox as eqx
import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.errors import SurefootError
from surefoot.networks.policy import Policy
from tests.algorithms.meta.believers import LENGTHS, TASKS, Track, beliefs_in, decisive, model_of, played

ORACLE = {"inputs": ("state", "task", "belief")}
START, THERE = np.zeros(2), np.array([0.5, 1.0])


def reloaded(model, folder):
    sf.save(Policy(model), folder / "policy.safetensors")
    return sf.load(folder / "policy.safetensors")


@pytest.fixture(scope="module", params=[{}, ORACLE], ids=["varibad", "oracle"])
def trained(request, tmp_path_factory):
    """The loaded policy, and the trials that its model played in training."""
    model = decisive(model_of(**request.param))
    return reloaded(model, tmp_path_factory.mktemp("policy")), played(model)


@pytest.fixture(scope="module")
def policy():
    return Policy(model_of())


def replay(actor, trials, rows):
    """The actor's action at each step, when it is told what those trials were."""
    taken, view = trials.transition, trials.view
    for t in range(LENGTHS[rows].min()):
        final = taken.successor[0][rows, t - 1] if trials.boundary[rows, t].all() else None
        told = {"task": view.hints[rows, t, :2], "belief": view.hints[rows, t, 2:3]}
        yield actor.act(view.observation[0][rows, t], taken.reward[rows, t - 1], final_observation=final, **told)


@pytest.mark.parametrize("rows", [0, 2, np.array([1, 2, 3])], ids=["terminated", "time-limit", "batch"])
def test_a_loaded_actor_repeats_the_actions_and_beliefs_of_training(trained, rows):
    policy, trials = trained
    actor, beliefs = policy.start(), policy.model.inference and jax.device_get(beliefs_in(policy.model, trials))
    for t, (choice, push) in enumerate(replay(actor, trials, rows)):
        np.testing.assert_array_equal(choice, trials.action[0][rows, t, 0])
        np.testing.assert_allclose(push, 2 * np.clip(trials.action[1][rows, t], -1, 1), atol=1e-5)
        if beliefs:
            np.testing.assert_allclose(actor.belief.mean, beliefs.mean[rows, t], atol=1e-5)
            np.testing.assert_allclose(actor.belief.std, np.exp(beliefs.log_std[rows, t]), atol=1e-5)


def test_evaluate_repeats_the_actions_and_returns_of_training(trained, tmp_path):
    policy, trials = trained
    score = sf.evaluate(policy, Track, episodes=3, trace=tmp_path / "trace.csv")
    with (tmp_path / "trace.csv").open() as file:
        actions = [[float(row[name]) for name in row if name.startswith("action")] for row in csv.DictReader(file)]
    expected = np.concatenate([trials.action[0], 2 * np.clip(trials.action[1], -1, 1)], axis=-1)
    assert np.ptp(expected[..., 1]) > 0.01
    np.testing.assert_allclose(actions, expected[:3][trials.transition.valid[:3]], atol=1e-5)
    returns = [
        row[:length].reshape(2, -1).sum(axis=1) for row, length in zip(trials.transition.reward, LENGTHS, strict=True)
    ]
    np.testing.assert_allclose(score.episode_returns, returns[:3], atol=1e-5)


def test_only_an_oracle_can_tell_tasks_apart_at_the_first_step(trained):
    policy, trials = trained
    assert len(np.unique(trials.action[1][:, 0].round(5))) == (len(np.unique(TASKS)) if policy.model.hints_read else 1)


def test_a_file_keeps_every_part_of_the_design(tmp_path):
    design = {"sample_latent": True, "latent_relu": True, "sample_beliefs": False, "embedding_sizes": (0, 2, 2)}
    model = model_of(**design, reward_decoder="single", state_decoder="gaussian", task_decoder="index")
    assert reloaded(model, tmp_path) == Policy(model)


@pytest.mark.parametrize(
    ("told", "complaint"),
    [
        ({"belief": [0.0]}, "told the task"),
        ({"task": [1.0, 4.0]}, "told the belief"),
        ({"task": [1.0], "belief": [0.0]}, "task must be 2 finite"),
        ({"task": [1.0, 4.0], "belief": [np.nan]}, "belief must be 1 finite"),
    ],
)
def test_an_oracle_must_be_told(told, complaint):
    with pytest.raises(SurefootError, match=complaint):
        Policy(model_of(**ORACLE)).start().act(START, **told)


def test_an_actor_begins_at_the_prior_and_keeps_its_memory_to_itself(policy):
    actor, prior = policy.start(), np.split(policy.model.inference.head.bias, 2)
    for own in (actor, policy.start(), policy.start()):
        np.testing.assert_allclose(own.belief, [prior[0], np.exp(prior[1] / 2)], atol=1e-6)
        own.act(START)
        np.testing.assert_allclose(own.belief.mean, prior[0], atol=1e-6)
        own.act(THERE, 1.0)
        assert not np.allclose(own.belief.mean, prior[0])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [((THERE,), "needs the reward"), ((THERE, np.inf), "reward must be"), ((np.zeros((3, 2)), 0.0), "batch")],
)
def test_a_bad_step_is_refused_and_leaves_the_belief_alone(policy, arguments, complaint):
    actor = policy.start()
    actor.act(START)
    before = actor.belief
    with pytest.raises(SurefootError, match=complaint):
        actor.act(*arguments)
    np.testing.assert_array_equal(actor.belief, before)


def test_expected_reward_decodes_the_present_belief(policy):
    def through(head, x):
        return (
            np.maximum(x @ head.hidden.layers[0].weight + head.hidden.layers[0].bias, 0) @ head.out.weight
            + head.out.bias
        )

    actor, places = policy.start(), np.array([START, THERE, -THERE])
    actor.act(START)
    actor.act(THERE, 1.0)
    decoder, seen = policy.model.decoders.reward, policy.model.normaliser.moments[0]
    expected = through(decoder.of_step, (places - seen.mean) / np.sqrt(seen.variance))
    expected = expected @ through(decoder.of_latent, actor.belief.mean)
    np.testing.assert_allclose(actor.expected_reward(places), expected, atol=1e-5)


def test_what_a_policy_cannot_show_is_refused():
    with pytest.raises(SurefootError, match="no belief"):
        Policy(model_of(**ORACLE)).start().belief  # noqa: B018
    with pytest.raises(SurefootError, match="next-state"):
        Policy(model_of(reward_inputs="transition")).start().expected_reward(THERE)


def test_a_sampled_latent_is_independent_of_the_actions_own_noise():
    model = model_of(inputs=("latent",), sample_latent=True, input_embedding=0, normalise_inputs=False, hidden_sizes=())
    model = jax.tree.map(np.zeros_like, model)
    # The number is the sum of the latent's first entry and the action's noise, each a standard normal.
    weight = np.float32([[0, 0, 0, 1], [0, 0, 0, 0]])
    model = eqx.tree_at(lambda m: m.actor.network.head.weight, model, weight / 10)
    model = eqx.tree_at(lambda m: m.actor.log_std, model, np.log(np.float32([0.1])))
    _, push = Policy(model).start(seed=0).act(np.zeros((2000, 2)), deterministic=False)
    assert np.var(push / 0.2) == pytest.approx(2, rel=0.15)
