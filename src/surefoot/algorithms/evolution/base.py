"""What CMA-ES and ARS share: a policy whose weights are one vector, and the evaluation of many such vectors."""

import abc
import dataclasses
from typing import Annotated, Any, NamedTuple

import jax
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import ENDLESS_STEPS, EnvSpec
from surefoot.experience.population import MOST_ENVS, PopulationRollout, Timestep
from surefoot.experience.tally import Tally
from surefoot.maths.average import Average
from surefoot.networks.evolved import EvolvedModel
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import Normaliser
from surefoot.networks.policy import Policy
from surefoot.settings import About, Only


class Trial(NamedTuple):
    """The result of evaluating a generation of candidates."""

    fitness: Float[Array, " candidate"]
    model: EvolvedModel
    """The given model, with its normaliser updated from the episodes."""
    env: EnvState
    tally: Tally


class AbstractEvolution(Algorithm):
    """A subclass proposes candidate weights, evaluates them with `tried`, and updates the model's weights."""

    episodes: Annotated[int, About("Episodes that each candidate plays.", at_least=1, at_most=10_000)] = 1
    episode_steps: Annotated[
        int | None, About("Episodes are cut here. None is the time limit, or else 10,000.", at_least=1, at_most=2**30)
    ] = None
    alive_bonus: Annotated[float, About("Subtracted from each step's reward in the search, but not in the log.")] = 0.0
    sample_choices: Annotated[bool, About("Sample discrete actions from the softmax instead of the argmax.")] = False

    hidden_sizes: Annotated[
        words.HiddenSizes,
        About("Widths of the hidden layers. With none, the policy is linear.", at_least=1, at_most=16_384),
    ] = ()
    activation: Annotated[words.HiddenActivation, Only("with hidden_sizes", lambda settings: settings.hidden_sizes)] = (
        "tanh"
    )
    encoder: words.Encoder = None
    actor_network: words.ActorNetwork = None
    recurrent: Annotated[bool, About("Give the policy a GRU.")] = False
    memory_size: words.MemorySize = 64
    normalise_observations: words.NormaliseObservations = True
    relative_goals: words.RelativeGoals = False

    @abc.abstractmethod
    def candidates(self, weights: int) -> int:
        """The number of candidates per generation, for a policy with that many weights."""

    def default_num_envs(self, spec: EnvSpec) -> int:
        return min(self.candidates(self.num_weights(spec)) * self.episodes, MOST_ENVS)

    def prepare(self, envs: Envs) -> None:
        envs.require_pausing(type(self).__name__)

    def policy(self, state: Any) -> Policy:
        return Policy(state.model, deterministic=not self.sample_choices)

    def init_model(self, spec: EnvSpec, key: PRNGKeyArray) -> EvolvedModel:
        return EvolvedModel.make(
            spec,
            Architecture.of(self),
            normalise_observations=self.normalise_observations,
            relative_goals=self.relative_goals,
            key=key,
        )

    def num_weights(self, spec: EnvSpec) -> int:
        return jax.eval_shape(lambda: self.init_model(spec, jax.random.key(0)).weights).size

    def tried(
        self,
        envs: Envs,
        env: EnvState,
        model: EvolvedModel,
        weights: Float[Array, "candidate weight"],
        starts: PRNGKeyArray,
        key: PRNGKeyArray,
    ) -> Trial:
        """Play each candidate from its `starts`. The normaliser stays as it is until all have played."""
        limit = self.episode_steps or envs.spec.max_episode_steps or ENDLESS_STEPS
        actors = jax.vmap(lambda own: model.with_weights(own).actor)(weights)
        env, played = PopulationRollout(envs.batch(), limit, model.normaliser).play(
            env, actors, starts, key, sampling=self.sample_choices, watch=_note, blank_notes=model.normaliser.emptied()
        )
        normaliser = model.normaliser.pooled(played.notes)
        fitness = (played.returns - self.alive_bonus * played.tallies.lengths).mean(axis=1)
        return Trial(fitness, dataclasses.replace(model, normaliser=normaliser), env, played.tally)


def _note(seen: Normaliser, now: Timestep) -> Normaliser:
    """Update each environment's normaliser with the observation that was acted on."""
    include = jax.vmap(lambda own, observation, valid: own.including(observation, Average(valid)))
    return include(seen, now.view.observation, now.transition.valid)
