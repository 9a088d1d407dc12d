"""Adapting a policy to tasks: a batch of episodes in each, and the inner steps on it. `adapt` uses this too."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.algorithms.meta.base import episode_room
from surefoot.envs.batch import Batch, EnvState
from surefoot.experience.population import Played, PopulationRollout, Timestep
from surefoot.experience.samples import Samples
from surefoot.maths.adaptation import GradientStep, InnerStep, NaturalStep, adapt
from surefoot.maths.conjugate_gradient import Vector
from surefoot.maths.descent import shuffle
from surefoot.maths.distributions import Joint
from surefoot.maths.linear_baseline import advantages
from surefoot.networks.encoders import as_floats
from surefoot.networks.meta_model import MetaModel
from surefoot.networks.network import Inputs


def over_tasks(one: Callable[..., Any], *stacks: Any) -> Any:
    """`vmap`, except that a CPU takes the tasks in turn: one task's rows fit its cache, which halves the time."""
    if jax.default_backend() == "cpu":
        return jax.lax.map(lambda own: one(*own), stacks)
    return jax.vmap(one)(*stacks)


class Episodes(eqx.Module):
    """One task's batch, with a row for each step. It is constant with respect to the parameters."""

    samples: Samples
    advantage: Float[Array, " row"]
    sampler: Joint
    """The distribution that each action was drawn from."""

    def thinned(self, fraction: float, key: PRNGKeyArray) -> "Episodes":
        """A random `fraction` of the rows."""
        if fraction == 1:
            return self
        rows = shuffle(self.samples.valid, 1, key)[0, : math.ceil(fraction * len(self.advantage))]
        return jax.tree.map(lambda array: array[rows], self)

    def log_ratio(self, new: Joint) -> Float[Array, " row"]:
        action = self.samples.action
        return jnp.where(self.samples.valid, new.log_prob(action) - self.sampler.log_prob(action), 0.0)

    def gain(self, new: Joint) -> Scalar:
        """mean((ρ − 1)·A), which is 0 at the sampler."""
        return self.samples.average(jnp.expm1(self.log_ratio(new)) * self.advantage)


@dataclasses.dataclass(frozen=True)
class Adapter:
    """Runs a model's adaptation recipe. Except for `play` and `learn`, each method handles one task."""

    model: MetaModel

    def play(
        self,
        batch: Batch,
        env: EnvState,
        params: Float[Array, "task parameter"],
        tasks: Int[Array, " task"],
        key: PRNGKeyArray,
    ) -> tuple[EnvState, Played]:
        """Sample a batch of episodes in each task, with that task's parameters."""
        model, (start_key, key) = self.model, jax.random.split(key)
        population = PopulationRollout(batch, episode_room(model.recipe.episode_steps, batch.spec), model.normaliser)
        starts = jax.random.split(start_key, (len(tasks), model.recipe.episodes))
        return population.record(env, jax.vmap(model.actor_with)(params), starts, key, sampling=True, tasks=tasks)

    def learn(
        self, steps: Timestep, params: Float[Array, "task parameter"], rate: Array
    ) -> tuple[Episodes, Float[Array, "task parameter"], list[Array]]:
        """Each task's episodes, its parameters after the inner steps on them, and those steps' directions."""
        episodes = jax.vmap(self.episodes)(steps, params)
        path = over_tasks(lambda own, params: adapt(self.steps_on([own]), params, rate), episodes, params)
        return episodes, path.params[-1], path.directions

    def episodes(self, steps: Timestep, params: Vector) -> Episodes:
        """One task's batch from steps shaped (episode, time), with advantages from a linear baseline."""
        model, valid = self.model, steps.transition.valid
        seen = model.normaliser(steps.view.observation)
        pairs = zip(model.spec.observations.leaves, seen, strict=True)
        flat = [as_floats(leaf, part).reshape(*valid.shape, -1) for leaf, part in pairs if not leaf.is_image]
        features = jnp.concatenate([jnp.zeros((*valid.shape, 0)), *flat], axis=-1).swapaxes(0, 1)
        reward, recipe = steps.transition.reward, model.recipe
        advantage = advantages(features, reward.T, valid.T, gamma=recipe.gamma, gae_lambda=recipe.gae_lambda).T
        by_step = Inputs(seen, steps.view.mask), steps.action, valid, advantage
        inputs, action, valid, advantage = trees.flat(by_step)
        return Episodes(Samples(inputs, action, valid, None, None), advantage, model.actor_with(params)(inputs))

    def distribution(self, episodes: Episodes, params: Vector) -> Joint:
        return self.model.actor_with(params)(episodes.samples.inputs)

    def steps_on(self, batches: Sequence[Episodes]) -> list[InnerStep]:
        """One inner step for each batch, or with `reuse_batch`, `inner_steps` of them."""
        repeats = self.model.recipe.inner_steps if self.model.recipe.reuse_batch else 1
        return [self._step(episodes, stale=repeat > 0) for episodes in batches for repeat in range(repeats)]

    def _step(self, episodes: Episodes, *, stale: bool) -> InnerStep:
        recipe, samples, distribution = self.model.recipe, episodes.samples, partial(self.distribution, episodes)

        def likelihood(params: Vector) -> Scalar:
            return -samples.average(episodes.log_ratio(distribution(params)) * episodes.advantage)

        def ratio(params: Vector) -> Scalar:
            # At the sampler this is the low-variance-curvature loss. Elsewhere it corrects for stale data too.
            return -episodes.gain(distribution(params))

        if recipe.inner_step == "natural":
            return NaturalStep(ratio, distribution, samples.average, recipe.inner_damping, recipe.inner_cg_steps)
        return GradientStep(ratio if stale or recipe.objective == "lvc" else likelihood)
