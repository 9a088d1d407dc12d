"""The loss of variBAD's encoder and decoders, against its formula."""

import dataclasses
import functools
import math

import equinox as eqx
import jax
import numpy as np
import pytest

from surefoot.algorithms.meta.elbo import kl_terms, negative_elbo
from surefoot.envs.tasks.grid_goal import GridGoal
from surefoot.experience.trials import Trajectory
from surefoot.maths.distributions import Gaussian
from surefoot.networks.belief_model import moments_of
from tests.algorithms.meta.believers import KEY, model_of, part, size_of, with_junk

EVERY_DECODER = {"reward_inputs": "transition", "state_decoder": "squared", "task_decoder": "description"}
WEIGHTS = {"kl_weight": 0.3, "reward_weight": 2.0, "state_weight": 0.7, "task_weight": 1.5}
LENGTHS = (5, 2, 3)


def track_story():
    random, shape = np.random.default_rng(1), (len(LENGTHS), max(LENGTHS))

    def numbers(*more):
        return random.normal(size=shape + more).astype(np.float32)

    valid, hints = np.arange(shape[1]) < np.array(LENGTHS)[:, None], numbers(4)[:, 0]
    hints[:, -1] = 2, 0, 1
    return Trajectory((numbers(2),), numbers(4), np.round(numbers()), (numbers(2),), numbers() > 0, valid, hints)


def grid_story():
    random, shape = np.random.default_rng(2), (2, 60)
    cells, hints = random.integers(5, size=(*shape, 2), dtype=np.int32), np.zeros((2, 28), np.float32)
    reward, hints[:, -1] = random.choice(np.float32([1, -0.1]), shape), (7, 24)
    flags = np.zeros(shape, bool), np.ones(shape, bool)
    return Trajectory((cells,), np.eye(5, dtype=np.float32)[cells[..., 0]], reward, (cells,), *flags, hints)


STORY = track_story()


@functools.cache
def loss_of(**settings):
    return jax.jit(lambda model, trajectory: part(negative_elbo, **settings)(model, trajectory, KEY))


@pytest.fixture(scope="module")
def exact():
    """A model whose loss has no chance in it."""
    return model_of(**EVERY_DECODER, sample_beliefs=False)


@pytest.fixture(scope="module")
def by_formula(exact):
    @jax.jit
    def pieces(model):
        steps, decoders = STORY.steps(model), model.decoders
        latents = moments_of(model.inference.beliefs(steps))
        pairs = [decoder(latents, steps, None) for decoder in (decoders.reward, decoders.state)]
        return latents, *pairs, decoders.task.network(latents)

    latents, rewards, states, guesses = jax.device_get(pieces(exact))

    def formula(prior="chained", decode="trial", elbo_means=None):
        totals = np.zeros(4)
        for trial, length in enumerate(LENGTHS):
            terms, (mean_p, log_p) = [], np.zeros((2, 2))
            for t in range(length + 1):
                mean, log = np.split(latents[trial, t], 2)
                kl = np.sum(log_p - log - 1 + np.exp(log - log_p) + (mean - mean_p) ** 2 * np.exp(-log_p)) / 2
                reach = length if decode == "trial" else t
                divisor = max(reach, 1) if elbo_means in ("steps", "both") else 1
                decoded = [losses[trial, t, :reach].sum() / divisor for losses in (rewards, states)]
                terms.append([kl, *decoded, np.mean((guesses[trial, t] - STORY.hints[trial, :2]) ** 2)])
                if prior == "chained":
                    mean_p, log_p = mean, log
            totals += (np.mean if elbo_means in ("beliefs", "both") else np.sum)(terms, axis=0) / len(LENGTHS)
        return dict(zip(("belief_kl", "reward_loss", "state_loss", "task_loss"), totals, strict=True))

    return formula


@pytest.mark.parametrize(("prior", "terms"), [("chained", [0, 0.596574, 0.346574]), ("fixed", [0, 0.596574, 1.443147])])
def test_kl_terms(prior, terms):
    beliefs = Gaussian(np.reshape([0, 1, 1.5], (1, 3, 1)), np.log([1, 0.5, 0.25]).reshape(1, 3, 1) / 2)
    np.testing.assert_allclose(jax.jit(kl_terms, static_argnums=1)(beliefs, prior)[0], terms, atol=1e-6)


def test_a_chained_kl_moves_both_of_its_beliefs():
    beliefs = Gaussian(np.reshape([0, 1, 1.5], (1, 3, 1)), np.log([1, 0.5, 0.25]).reshape(1, 3, 1) / 2)
    gradient = jax.jit(jax.grad(lambda beliefs: kl_terms(beliefs, "chained")[0, 2]))(beliefs)
    np.testing.assert_allclose(np.ravel(gradient.mean), [0, -1, 1], atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": "fixed", "elbo_means": "beliefs"},
        {"decode": "past", "elbo_means": "steps"},
    ],
    ids=str,
)
def test_the_loss_is_the_formula_and_ignores_padding(exact, by_formula, options):
    loss, expected = loss_of(**WEIGHTS, **options), by_formula(**options)
    for trajectory in (STORY, with_junk(STORY, STORY.valid)):
        total, values = jax.device_get(loss(exact, trajectory))
        assert values == pytest.approx(expected, rel=1e-4)
        assert total == pytest.approx(np.dot(list(WEIGHTS.values()), list(expected.values())), rel=1e-4)


def test_duplicating_the_trials_changes_nothing(exact, by_formula):
    doubled = jax.tree.map(lambda array: np.concatenate([array, array]), STORY)
    assert jax.device_get(loss_of()(exact, doubled)[1]) == pytest.approx(by_formula(), rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"decode": "past", "elbo_means": "both"}], ids=str)
def test_subsampled_sums_are_unbiased(exact, by_formula, options):
    elbo, draws = part(negative_elbo, belief_samples=2, step_samples=3, **options), 4000

    @jax.jit
    def estimates(model, trajectory, key):
        return jax.vmap(lambda key: elbo(model, trajectory, key)[1])(jax.random.split(key, draws))

    found = jax.device_get(estimates(exact, with_junk(STORY, STORY.valid), KEY))
    for name, expected in by_formula(**options).items():
        error = float(found[name].std()) / math.sqrt(draws)
        assert 1e-4 * expected < error < 0.02 * expected
        assert found[name].mean() == pytest.approx(expected, abs=4 * error)


def test_zero_logits_on_the_grid():
    model = model_of(GridGoal, reward_decoder="per-state", reward_loss="binary", task_decoder="index")
    model = dataclasses.replace(model, decoders=jax.tree.map(np.zeros_like, model.decoders))
    _, values = loss_of()(model, grid_story())
    assert values["reward_loss"] == pytest.approx(2536.919, rel=1e-4)
    assert values["task_loss"] == pytest.approx(61 * 3.218876, rel=1e-4)


@pytest.mark.parametrize("kind", ["binary", "softmax"])
def test_a_head_for_each_state_scores_the_cell_that_was_reached(kind):
    model, trajectory = (
        model_of(GridGoal, reward_decoder="per-state", reward_loss=kind, task_decoder="index"),
        grid_story(),
    )
    logits = np.linspace(-2, 2, 25, dtype=np.float32)
    model = dataclasses.replace(model, decoders=jax.tree.map(np.zeros_like, model.decoders))
    model = eqx.tree_at(
        lambda m: (m.decoders.reward.of_latent.out.bias, m.decoders.task.network.out.bias), model, (logits, logits)
    )
    softmax = np.exp(logits) / np.exp(logits).sum()
    chance = (softmax if kind == "softmax" else 1 / (1 + np.exp(-logits)))[trajectory.successor[0] @ [5, 1]]
    _, values = loss_of()(model, dataclasses.replace(trajectory, observation=(4 - trajectory.observation[0],)))
    expected = -np.log(np.where(trajectory.reward == 1, chance, 1 - chance)).sum(axis=1).mean()
    assert values["reward_loss"] == pytest.approx(61 * expected, rel=1e-4)
    assert values["task_loss"] == pytest.approx(-61 * np.log(softmax[[7, 24]]).mean(), rel=1e-4)


@pytest.mark.parametrize("kind", ["squared", "gaussian"])
def test_the_state_decoder_is_scored_on_the_normalised_successor(kind):
    model = model_of(state_decoder=kind)

    @jax.jit
    def losses(model):
        blank = jax.tree.map(lambda array: 0 * array, model.decoders.state)
        return blank(np.ones((3, 1, 2), np.float32), STORY.steps(model), None)[:, 0]

    seen = model.normaliser.moments[0]
    squares = np.mean((STORY.successor[0] - seen.mean) ** 2 / seen.variance, axis=-1)
    expected = squares if kind == "squared" else (squares / 1.01**2 + np.log(2 * np.pi * 1.01**2)) / 2
    np.testing.assert_allclose(losses(model), expected, rtol=1e-4)


SINGLE = {"reward_decoder": "single", "reward_inputs": "transition", "reward_loss": "binary"}
PER_STATE = {"env": GridGoal, "reward_decoder": "per-state", "reward_loss": "softmax"}


@pytest.mark.parametrize(
    ("form", "trajectory"),
    [
        (SINGLE | {"state_decoder": "gaussian", "task_decoder": "description"}, STORY),
        (PER_STATE | {"state_decoder": "squared", "task_decoder": "index"}, grid_story()),
    ],
    ids=["single", "per-state"],
)
def test_reconstruction_alone_trains_every_weight_of_the_decoders_and_the_encoder(form, trajectory):
    model, elbo = model_of(**form), part(negative_elbo, kl_weight=0.0)
    loss, gradient = jax.jit(jax.value_and_grad(lambda model: elbo(model, trajectory, KEY)[0]))(model)
    assert np.isfinite(loss)
    assert all(0 < size_of(leaf) < np.inf for leaf in jax.tree.leaves((gradient.inference, gradient.decoders)))
    assert size_of(np.asarray(gradient.inference.head.bias)[2:]) > 0, "The variance learns through the sample."
    assert size_of((gradient.embedding, gradient.actor, gradient.critic)) == 0
