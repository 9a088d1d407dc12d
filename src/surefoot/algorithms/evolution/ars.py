"""Augmented random search."""

from typing import Annotated, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.evolution.base import AbstractEvolution
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.errors import SettingError
from surefoot.networks.evolved import EvolvedModel
from surefoot.networks.normaliser import blind
from surefoot.settings import About
from surefoot.updates.schedule import Schedule


class ARSState(eqx.Module):
    model: EvolvedModel = eqx.field(metadata=trees.stored_as(""))
    env: EnvState
    schedule: Schedule
    key: PRNGKeyArray


@final
class ARS(AbstractEvolution):
    """Augmented random search: it tries random weight perturbations with both signs, and steps along the best.

    Mania et al. (2018). It is their V2, or V1 without `normalise_observations`.
    """

    directions: Annotated[
        int, About("Random directions per generation, each tried with both signs.", at_least=1, at_most=2**15)
    ] = 8
    top_directions: Annotated[int | None, About("How many of the best to use; none means all.", at_least=1)] = None
    learning_rate: Annotated[float, About("The step size. `schedule` decays it.", above=0)] = 0.03
    weight_std: Annotated[float, About("The standard deviation of the weight perturbations.", above=0)] = 0.03
    schedule: words.ScheduleDecay = "constant"

    def __check_init__(self) -> None:
        if (self.top_directions or 0) > self.directions:
            raise SettingError(
                f"top_directions={self.top_directions} is more than the {self.directions} directions that are tried. "
                "Lower it, or raise directions.",
                "top_directions",
            )

    def candidates(self, weights: int) -> int:
        return 2 * self.directions

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> ARSState:
        model_key, env_key, key = jax.random.split(key, 3)
        schedule = Schedule(horizon, self.schedule)
        return ARSState(blind(self.init_model(envs.spec, model_key)), envs.batch().reset(env_key), schedule, key)

    def step(self, envs: Envs, state: ARSState) -> tuple[ARSState, Metrics]:
        direction_key, start_key, play_key, key = jax.random.split(state.key, 4)
        weights, decay = state.model.weights, state.schedule(state.env.total_steps)
        directions = jax.random.normal(direction_key, (self.directions, len(weights)))
        candidates = weights + self.weight_std * jnp.concatenate([directions, -directions])
        # Both signs of a direction start alike, so that the difference between them is not the luck of a start.
        starts = jnp.tile(jax.random.split(start_key, (self.directions, self.episodes)), (2, 1))
        trial = self.tried(envs, state.env, state.model, candidates, starts, play_key)
        change, std = self.update(directions, trial.fitness.reshape(2, -1))
        after = ARSState(trial.model.with_weights(weights + decay * change), trial.env, state.schedule, key)
        return after, Metrics(trial.tally, {"best_fitness": trial.fitness.max(), "fitness_std": std})

    def update(
        self, directions: Float[Array, "direction weight"], returns: Float[Array, "2 direction"]
    ) -> tuple[Float[Array, " weight"], Scalar]:
        """α/(b·σ_R)·Σ (R⁺ − R⁻)·u over the b best directions; and σ_R. Equal returns give no step."""
        _, best = jax.lax.top_k(returns.max(axis=0), self.top_directions or self.directions)
        kept = returns[:, best]
        std = kept.std()
        change = self.learning_rate / (len(best) * jnp.where(std > 0, std, 1)) * (kept[0] - kept[1])
        return change @ directions[best], std
