"""The covariance matrix adaptation evolution strategy."""

import math
from typing import Annotated, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from surefoot import trees
from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.evolution.base import AbstractEvolution
from surefoot.algorithms.evolution.strategy import Strategy
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.envs.sources import Source
from surefoot.errors import SettingError
from surefoot.experience.store import Store
from surefoot.networks.evolved import EvolvedModel
from surefoot.networks.normaliser import blind
from surefoot.settings import About

_MOST_FULL_WEIGHTS = 5000
_MOST_FITNESSES = 2**22


class CMAESState(eqx.Module):
    """The search state lives on the host. `origin`, `seed` and `fitnesses` are enough to rebuild it."""

    model: EvolvedModel = eqx.field(metadata=trees.stored_as(""))
    origin: Float[Array, " weight"]
    seed: Int[Array, " 2"]
    fitnesses: Store
    generation: Int[Array, ""]
    env: EnvState
    key: PRNGKeyArray


@final
class CMAES(AbstractEvolution):
    """CMA-ES: it samples small policies from a Gaussian, and adapts that Gaussian's covariance. The policy is its mean.

    Hansen (2016), by way of the `cma` package.
    """

    population: Annotated[
        int | None, About("Candidates in a generation. None is 4 + 3·ln(weights).", at_least=4, at_most=2**16)
    ] = None
    weight_std: Annotated[float, About("The initial standard deviation of each weight.", above=0)] = 0.5
    diagonal: Annotated[bool, About("Learn only a diagonal covariance, which suits thousands of weights.")] = False
    tolerance: Annotated[float, About("Stop once every weight's standard deviation is below this.", at_least=0)] = 1e-6

    def candidates(self, weights: int) -> int:
        return self.population or 4 + math.floor(3 * math.log(weights))

    def stays_compiled(self, source: Source) -> bool:
        return False  # The `cma` package runs on the host.

    def prepare(self, envs: Envs) -> None:
        super().prepare(envs)
        weights = self.num_weights(envs.spec)
        if weights > _MOST_FULL_WEIGHTS and not self.diagonal:
            raise SettingError(
                f"The policy has {weights:,} weights, and a full covariance is too slow beyond {_MOST_FULL_WEIGHTS:,}. "
                "Set diagonal=True, choose smaller hidden_sizes, or use ARS.",
                "diagonal",
            )

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> CMAESState:
        model_key, seed_key, env_key, key = jax.random.split(key, 4)
        model = blind(self.init_model(envs.spec, model_key))
        population = self.candidates(len(model.weights))
        fitnesses = Store.blank(jnp.zeros((1, population), jnp.float32), _MOST_FITNESSES // population)
        seed, env = jax.random.bits(seed_key, (2,), jnp.uint32), envs.batch().reset(env_key)
        return CMAESState(model, model.weights, seed, fitnesses, jnp.int32(0), env, key)

    def step(self, envs: Envs, state: CMAESState) -> tuple[CMAESState, Metrics]:
        start_key, play_key, key = jax.random.split(state.key, 3)
        generation, table = state.generation, state.fitnesses
        origin = jnp.where(generation == 0, state.model.weights, state.origin)  # `start_from` comes after `init`.
        size, population = len(origin), self.candidates(len(origin))
        strategy = Strategy(self.weight_std, population, diagonal=self.diagonal)

        def ask(origin: np.ndarray, seed: np.ndarray, rows: np.ndarray, count: np.ndarray) -> np.ndarray:
            return strategy.ask(origin, seed, rows[:count])

        def tell(newest: np.ndarray, *search: np.ndarray) -> list[float]:
            origin, seed, rows, count = search
            # A fault in the environment is reported by the loop, and must not reach `cma` first.
            found = strategy.summary(origin, seed, np.vstack([rows[:count], np.nan_to_num(newest)]))
            return [*found.mean, found.std, found.degenerate]

        search = origin, state.seed, table.rows, generation
        candidates = envs.on_host(ask, (population, size), *search)
        # All candidates share the same initial states, so that the ranking does not depend on a lucky start.
        starts = jnp.tile(jax.random.split(start_key, (1, self.episodes)), (population, 1))
        trial = self.tried(envs, state.env, state.model, candidates, starts, play_key)
        found = envs.on_host(tell, (size + 2,), trial.fitness, *search)
        mean, std, degenerate = found[:size], found[size], found[size + 1]

        table = table.ordering(trial.fitness[None], jnp.full((1, population), generation), jnp.array(True))
        after = CMAESState(trial.model.with_weights(mean), origin, state.seed, table, generation + 1, trial.env, key)
        stop = (std < self.tolerance) | (degenerate > 0) | (generation + 1 >= table.slots)
        return after, Metrics(trial.tally, {"best_fitness": trial.fitness.max(), "weight_std": std}, stop)
