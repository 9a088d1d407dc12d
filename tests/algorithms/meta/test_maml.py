"""The outer problem and its step, on made-up episodes in float64; and the episodes that MAML really collects."""

import dataclasses
import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.algorithms.meta.inner import Adapter, Episodes
from surefoot.algorithms.meta.outer import MetaBatch, MetaSurrogate
from surefoot.envs.compiled_source import CompiledSource
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.errors import SettingError
from surefoot.experience.samples import Samples
from surefoot.maths.adaptation import adapt
from surefoot.maths.linear_baseline import advantages
from surefoot.networks.network import Inputs
from surefoot.settings import applicable
from tests.experience.walk import scrambled
from tests.maths.problems import close, identical

KEY = jax.random.key(0)
VALID = np.arange(8) < np.array([[8], [5]])
"""Two tasks, with different numbers of steps."""
SETTINGS = {
    "hidden_sizes": (2,),
    "activation": "tanh",
    "normalise_observations": False,
    "inner_steps": 1,
    "inner_step": "gradient",
    "inner_learning_rate": 0.3,
    "objective": "likelihood",
    "reuse_batch": False,
    "learn_rates": False,
    "meta_gradient": "automatic",
    "max_kl": 0.01,
    "cg_steps": 30,
    "cg_damping": 0.01,
    "fisher_fraction": 1.0,
}
NATURAL = {"inner_step": "natural", "meta_gradient": "implicit", "inner_damping": 0.1, "inner_cg_steps": 30}
VARIANTS = {
    "automatic": {},
    "first-order": {"meta_gradient": "first-order"},
    "lvc, fresh": {"objective": "lvc", "inner_steps": 2, "inner_learning_rate": 0.1},
    "explicit, reused, rates": {
        "meta_gradient": "explicit",
        "inner_steps": 2,
        "inner_learning_rate": 0.05,
        "reuse_batch": True,
        "learn_rates": True,
    },
    "natural, rates": NATURAL | {"learn_rates": True},
}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def maml(**settings):
    return applicable(sf.MAML, **SETTINGS | settings)


def model_for(algorithm, actions=spaces.Box(-1.0, 1.0, (1,))):  # noqa: B008
    spec = EnvSpec(Space.of(spaces.Box(-9.0, 9.0, (2,)), "observation"), Space.of(actions, "action"))
    return scrambled(jax.eval_shape(lambda: algorithm.init_model(spec, KEY)))


def made_up(count):
    """Observations, actions, advantages and flags for `count` batches. What is not valid is as large as the rest."""
    rng = np.random.default_rng(1)
    return [(*(rng.normal(size=(*VALID.shape, *size)) for size in [(2,), (1,), ()]), VALID) for _ in range(count)]


def evidence_of(model, batches):
    """As if the policy had played each batch in turn, adapting after all but the last."""
    adapter = Adapter(model)

    def one(batches):
        params, seen, directions = model.params, [], []
        for observation, action, advantage, valid in batches:
            if seen:
                path = adapt(adapter.steps_on(seen[-1:]), params, model.rate)
                params, directions = path.params[-1], directions + path.directions
            samples = Samples(Inputs((observation,)), (action,), valid, None, None)
            seen.append(Episodes(samples, advantage, model.actor_with(params)(samples.inputs)))
        return MetaBatch(seen[:-1], seen[-1], directions)

    return jax.jit(jax.vmap(one))(batches)


@functools.cache
def study(variant):
    """A variant's outer problem, compiled. `measure` takes one offset from the start."""
    algorithm = maml(**VARIANTS[variant])
    model = model_for(algorithm)
    batch = jax.device_get(evidence_of(model, made_up(model.recipe.batches + 1)))

    def surrogate(batch):
        return MetaSurrogate(model, batch, algorithm.meta_gradient)

    start = np.asarray(surrogate(batch).params)
    measure = jax.jit(lambda meta, batch: surrogate(batch).measure(meta))
    gradient, residual = jax.device_get(jax.jit(lambda batch: surrogate(batch).gradient())(batch))
    fisher = jax.jit(
        lambda batch, share: jax.vmap(surrogate(batch).fisher_product(share, KEY))(np.eye(len(start))),
        static_argnums=1,
    )
    return SimpleNamespace(
        model=model,
        batch=batch,
        gradient=gradient,
        residual=residual,
        axes=np.eye(len(start)),
        measure=lambda offset, batch=batch: np.array(jax.device_get(measure(start + offset, batch))),
        fisher=lambda batch=batch, share=1.0: np.asarray(fisher(batch, share)),
    )


def log_prob(params, observation, action):
    """Up to a constant, with the mean and the log deviation: the network of `SETTINGS`, in NumPy."""
    weight, bias, head, head_bias, log_std = np.split(params, [4, 6, 8, 9])
    mean = np.tanh(observation @ weight.reshape(2, 2) + bias) @ head + head_bias
    return -0.5 * ((action[:, 0] - mean) / np.exp(log_std)) ** 2 - log_std, mean, log_std


def slope(function, at):
    """By complex steps, which are exact."""
    return np.array([function(at + 1e-30j * axis).imag * 1e30 for axis in np.eye(len(at))])


def by_hand(model, params, rate, task):
    """One task's gain and KL from `params` and `rate`, on its valid rows alone."""
    recipe = model.recipe
    *support, query = ([part[task][VALID[task]] for part in batch[:3]] for batch in made_up(recipe.batches + 1))

    def step(params, rate, batch, sampler, stale):
        def gain(params):
            log_ratio = log_prob(params, *batch[:2])[0] - log_prob(sampler, *batch[:2])[0]
            return np.mean((np.exp(log_ratio) if stale or recipe.objective == "lvc" else log_ratio) * batch[2])

        return params + rate * slope(gain, params)

    old, old_rate = np.asarray(model.params), np.asarray(model.rate)
    for batch in support:
        sampler = old
        for repeat in range(recipe.inner_steps // recipe.batches):
            params, old = step(params, rate, batch, sampler, repeat), step(old, old_rate, batch, sampler, repeat)
    (new_log, new_mean, new_std), (old_log, old_mean, old_std) = (log_prob(p, *query[:2]) for p in (params, old))
    kl = new_std - old_std + (np.exp(2 * old_std) + (old_mean - new_mean) ** 2) / (2 * np.exp(2 * new_std)) - 0.5
    return np.mean(np.expm1(new_log - old_log) * query[2]), kl.mean()


@pytest.mark.parametrize("variant", ["automatic", "lvc, fresh", "explicit, reused, rates"])
def test_a_trial_takes_the_inner_steps_again_and_tasks_count_alike_whatever_their_padding(variant):
    case = study(variant)
    model, offset = case.model, np.random.default_rng(2).normal(0, 0.05, len(case.axes))
    params = np.asarray(model.params) + offset[:10]
    rate = np.asarray(model.rate) * (np.exp(offset[10:]) if model.recipe.learn_rates else 1)
    expected = [by_hand(model, params, rate, task) for task in range(2)]
    close(case.measure(offset), np.mean(expected, axis=0), 1e-10)


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "first-order"])
def test_the_meta_gradient_matches_finite_differences(variant):
    case = study(variant)
    expected = [(case.measure(1e-6 * axis) - case.measure(-1e-6 * axis))[0] / 2e-6 for axis in case.axes]
    assert np.abs(expected).min() > 1e-5
    close(case.gradient, expected, 1e-7)
    assert case.residual < 1e-9


def test_first_order_is_the_query_gradient_at_the_adapted_parameters_and_differs_from_second_order():
    case, expected = study("first-order"), []
    for task, direction in enumerate(case.batch.directions[0]):
        *played, advantage = (part[task][VALID[task]] for part in made_up(2)[1][:3])

        def gain(params, played=played, advantage=advantage):
            return np.mean(log_prob(params, *played)[0] * advantage)

        expected.append(slope(gain, np.asarray(case.model.params) - 0.3 * direction))
    close(case.gradient, np.mean(expected, axis=0), 1e-10)
    assert np.linalg.norm(case.gradient - study("automatic").gradient) > 0.1 * np.linalg.norm(case.gradient)


@pytest.mark.parametrize("variant", ["automatic", "explicit, reused, rates"])
def test_the_fisher_matrix_is_the_hessian_of_the_adapted_kl(variant):
    case = study(variant)
    fisher = case.fisher()
    close(fisher, fisher.T, 1e-10)
    for vector in np.random.default_rng(3).normal(size=(8, len(fisher))):
        expected = (case.measure(1e-5 * vector) + case.measure(-1e-5 * vector))[1] / 1e-10
        assert vector @ fisher @ vector == pytest.approx(expected, rel=1e-4)


def test_the_first_order_fisher_matrix_is_that_of_the_adapted_policies():
    case, expected = study("first-order"), []
    for task, direction in enumerate(case.batch.directions[0]):
        played = [part[task][VALID[task]] for part in made_up(2)[1][:2]]
        params = np.asarray(case.model.params) - 0.3 * direction
        jacobian = slope(lambda params, played=played: log_prob(params, *played)[1], params)
        expected.append(jacobian @ jacobian.T / len(played[0]) / np.exp(2 * params[-1]) + 2 * np.diag(case.axes[-1]))
    close(case.fisher(), np.mean(expected, axis=0), 1e-10)


def test_a_share_of_the_rows_takes_valid_ones_first():
    def halved(episodes):
        samples = dataclasses.replace(episodes.samples, valid=np.tile(np.arange(8) % 2 == 1, (2, 1)))
        return dataclasses.replace(episodes, samples=samples)

    case = study("automatic")
    sparse = MetaBatch([halved(case.batch.support[0])], halved(case.batch.query), case.batch.directions)
    close(case.fisher(sparse, 0.5), case.fisher(sparse), 1e-10)
    assert np.abs(case.fisher(share=0.5) - case.fisher()).max() > 1e-2


def test_a_natural_step_on_two_arms():
    """Arm 1 pays, and has the chance 3/4. Both logits move, so the damping counts half."""
    algorithm = maml(hidden_sizes=(), **NATURAL | {"inner_learning_rate": 0.5, "inner_damping": 0.02})
    model = jax.tree.map(np.zeros_like, model_for(algorithm, spaces.Discrete(2)))
    model.actor.network.head.bias[1] = np.log(3)
    chance = 1 / (1 + np.exp(-1.573296))
    pulls, blank, valid = np.array([[1, 1, 1, 0]]), np.zeros((1, 4, 2)), np.ones((1, 4), bool)
    batches = [(blank, pulls[..., None], scale * pulls, valid) for scale in (1.0, chance / 0.75)]
    gradient = jax.jit(lambda batch: MetaSurrogate(model, batch, algorithm.meta_gradient).gradient()[0])
    close(gradient(evidence_of(model, batches)), [0, 0, 0, 0, -0.140541, 0.140541])


@functools.cache
def updater(rule):
    """(decay, evidence) → the change in the parameters, the new model and what was logged."""
    rules = {
        "trust": sf.TrustRegion(accept="strict_kl", shrink=0.8, tries=15),
        "unit": sf.NormalisedGradient(shrink=0.5, tries=10),
    }
    algorithm, case = maml(step_rule=rules[rule]), study("automatic")
    compiled = jax.jit(lambda decay, batch: algorithm.update(case.model, None, batch, decay=decay, key=KEY))

    def update(decay=1.0, batch=case.batch):
        model, _, values = jax.device_get(compiled(decay, batch))
        return np.asarray(model.params - case.model.params), model, values

    return update


def test_the_outer_step_is_the_natural_one_scaled_to_the_kl_limit():
    case, (change, _, values) = study("automatic"), updater("trust")()
    x = np.linalg.solve(case.fisher() + 0.01 * case.axes, case.gradient)
    close(change, 0.8 ** values["backtracks"] * np.sqrt(0.02 / (case.gradient @ x)) * x)
    close([values["gain"], values["kl"]], case.measure(change), 1e-10)
    assert values["gain"] > 0
    assert 0.005 < values["kl"] < 0.01


def test_the_normalised_step_is_the_first_halving_of_the_unit_gradient_to_pass():
    case = study("automatic")
    trials = [0.5**count * case.gradient / np.linalg.norm(case.gradient) for count in range(10)]
    passing = [trial for trial in trials if (measured := case.measure(trial))[0] > 0 and measured[1] < 0.01]
    assert len(passing) < 9
    close(updater("unit")()[0], passing[0], 1e-10)


def test_a_refused_search_leaves_the_model_bit_for_bit():
    _, model, values = updater("unit")(1e-12)
    assert (values["accepted"], values["backtracks"]) == (False, 10)
    assert identical(model, study("automatic").model)


@pytest.mark.parametrize("rule", ["trust", "unit"])
@pytest.mark.parametrize("flaw", ["no valid step", "no advantage", "not a number"])
def test_a_query_that_says_nothing_leaves_the_model_bit_for_bit(rule, flaw):
    case = study("automatic")
    query = case.batch.query
    if flaw == "no valid step":
        query = dataclasses.replace(query, samples=dataclasses.replace(query.samples, valid=np.zeros_like(VALID)))
    else:
        query = dataclasses.replace(query, advantage=query.advantage * (0 if flaw == "no advantage" else np.nan))
    _, model, values = updater(rule)(1.0, dataclasses.replace(case.batch, query=query))
    assert not values["accepted"]
    assert identical(model, case.model)


def test_the_inner_loss_before_and_after_adapting_and_the_size_of_the_change_are_logged():
    case, expected = study("automatic"), []
    start = np.asarray(case.model.params)
    for task, direction in enumerate(case.batch.directions[0]):
        *played, advantage = (part[task][VALID[task]] for part in made_up(2)[0][:3])
        before, after = (log_prob(params, *played)[0] for params in (start, start - 0.3 * direction))
        expected.append(
            [-advantage.mean(), -np.mean(np.exp(after - before) * advantage), 0.3 * np.linalg.norm(direction)]
        )
    values = updater("unit")()[2]
    close([values[f"inner_{name}"] for name in ("loss_before", "loss_after", "change")], np.mean(expected, axis=0))


def test_a_natural_inner_step_cannot_be_differentiated_automatically():
    with pytest.raises(SettingError, match="meta_gradient='implicit'"):
        maml(inner_step="natural", meta_gradient="automatic")


class Aim(sf.Env):
    """It pays for an action near the task, which it reports. An episode ends on a large action, or after four steps."""

    observation_space, action_space = spaces.Box(-9.0, 9.0, (2,)), spaces.Box(-1.0, 1.0, (1,))
    max_episode_steps = 4

    def sample_task(self, key):
        return jax.random.uniform(key, (), jnp.float32, -1, 1)

    def set_task(self, task):
        self.goal = task

    def reset(self, key):
        return None, jax.random.uniform(key, (2,), jnp.float32)

    def step(self, state, action, key):
        reward, info = -jnp.abs(action[0] - self.goal), {"goal": self.goal}
        return None, sf.Outcome(self.reset(key)[1], reward, terminated=action[0] > 0.8, info=info)


@pytest.fixture(scope="module")
def collected():
    """Two inner steps in each of three tasks, in float32 as in training, with a normaliser that is not the identity."""
    algorithm = maml(tasks=3, episodes=6, inner_steps=2, gamma=0.9, gae_lambda=0.8, normalise_observations=True)
    with jax.enable_x64(False), Envs(CompiledSource(Aim(), ("goal",)), 18) as envs:
        model = scrambled(jax.eval_shape(lambda: algorithm.init_model(envs.spec, KEY)))
        model = dataclasses.replace(
            model, normaliser=jax.tree.map(lambda leaf: np.full_like(leaf, 0.3), model.normaliser)
        )

        def collect():
            _, batch, played = algorithm.collect(envs, envs.batch().reset(KEY), model, KEY)
            surrogate = MetaSurrogate(model, batch, "automatic")
            return batch, [batch.notes for batch in played], surrogate.measure(surrogate.params)

        return jax.device_get(jax.jit(collect)())


def test_the_collected_episodes_have_no_gain_and_no_kl_at_the_start(collected):
    batch, _, measured = collected
    close(measured, 0)
    assert np.ptp(batch.query.sampler.parts[0].log_std[:, 0]) > 0.01


def test_each_task_is_held_through_all_of_its_batches(collected):
    goals = [
        {goal for steps in collected[1] for goal in steps.transition.extras[task, ..., 1][steps.transition.valid[task]]}
        for task in range(3)
    ]
    assert [len(own) for own in goals] == [1, 1, 1]
    assert len(set.union(*goals)) == 3


def test_each_batch_of_each_task_has_a_baseline_and_a_scale_of_its_own(collected):
    batch, played, _ = collected
    judged = jax.jit(functools.partial(advantages, gamma=0.9, gae_lambda=0.8))
    for episodes, steps in zip([*batch.support, batch.query], played, strict=True):
        assert not steps.transition.valid.all()
        seen = (steps.view.observation[0] - 0.3) / np.sqrt(0.3)
        for task in range(3):
            by_time = (part[task].swapaxes(0, 1) for part in (seen, steps.transition.reward, steps.transition.valid))
            close(episodes.advantage[task], np.asarray(judged(*by_time)).T.ravel(), 2e-2)


def test_actions_are_kept_as_they_were_sampled_and_not_as_they_were_clipped(collected):
    samples = collected[0].query.samples
    assert np.abs(samples.action[0][samples.valid]).max() > 1
