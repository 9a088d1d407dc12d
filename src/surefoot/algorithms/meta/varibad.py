"""Variational Bayes-adaptive deep RL, with RL² and the oracles as settings."""

import dataclasses
import math
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms.algorithm import Metrics
from surefoot.algorithms.meta.actor_critic import ActorCritic, Lessons
from surefoot.algorithms.meta.base import PYTHON_COPIES, draw_tasks, episode_room
from surefoot.algorithms.meta.belief_settings import AbstractBeliefSettings
from surefoot.algorithms.meta.elbo import Elbo
from surefoot.algorithms.meta.parts import Optimiser, Progress, minimise, parts_of, with_parts
from surefoot.algorithms.schedule import Schedule
from surefoot.envs.batch import EnvState
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.ring import Ring
from surefoot.experience.tally import Tally
from surefoot.experience.trials import Trials, play_trials
from surefoot.maths.descent import Values, shuffle
from surefoot.maths.side_by_side import side_by_side
from surefoot.networks.belief_model import BeliefForm, BeliefModel
from surefoot.networks.decoders import DecoderForm
from surefoot.networks.network import Architecture
from surefoot.networks.normaliser import blind
from surefoot.networks.policy import Policy
from surefoot.settings import part_from


class Learner(eqx.Module):
    """What an update changes."""

    model: BeliefModel = eqx.field(metadata=trees.stored_as(""))
    optimisers: dict[str, PyTree]
    library: Ring | None
    updates: Int[Array, ""]
    """Since the warm-up."""


class VariBADState(eqx.Module):
    learner: Learner = eqx.field(metadata=trees.stored_as(""))
    env: EnvState
    schedule: Schedule
    key: PRNGKeyArray


@final
class VariBAD(AbstractBeliefSettings):
    """variBAD: a policy that infers its task as it plays, and explores only as far as that pays.

    Zintgraf et al. (2020). A recurrent encoder turns the trial so far into a belief, decoders train it as a VAE, and
    the policy sees the state and the belief. RL² and the oracles are other `inputs`.
    """

    def default_num_envs(self, spec: EnvSpec) -> int:
        most = self.tasks if spec.tasks and spec.tasks.compiled else PYTHON_COPIES
        return math.ceil(self.tasks / math.ceil(self.tasks / most))

    def init(self, envs: Envs, horizon: int, key: PRNGKeyArray) -> VariBADState:
        model_key, env_key, key = jax.random.split(key, 3)
        model, env = blind(self.init_model(envs.spec, model_key)), envs.batch().reset(env_key)
        learner = self.init_learner(model, jax.eval_shape(lambda: self.collect(envs, model, env, key)[1]))
        return VariBADState(learner, env, Schedule(jnp.float32(horizon), self.schedule), key)

    def init_model(self, spec: EnvSpec, key: PRNGKeyArray) -> BeliefModel:
        return BeliefModel.make(
            spec,
            Architecture(self.hidden_sizes, self.activation),
            part_from(self, BeliefForm, decoders=part_from(self, DecoderForm)),
            encoder=self.encoder,
            normalise_observations=self.normalise_observations,
            initial_std=self.initial_std,
            key=key,
        )

    def init_learner(self, model: BeliefModel, like: Trials) -> Learner:
        """For updates on trials shaped like these."""
        optimisers, (count, length) = self._optimisers(1.0), like.boundary.shape
        moments = {name: optimisers[name].direction.init(part) for name, part in parts_of(model).items()}
        story, capacity = jax.eval_shape(Trials.story, like, model), max(count, self.replay_size // length)
        return Learner(model, moments, Ring.empty(story, capacity) if model.decoders else None, jnp.int32(0))

    def step(self, envs: Envs, state: VariBADState) -> tuple[VariBADState, Metrics]:
        collect_key, update_key, key = jax.random.split(state.key, 3)
        decay = state.schedule(state.env.total_steps)
        env, trials = self.collect(envs, state.learner.model, state.env, collect_key)
        ready = env.total_steps >= (0 if state.learner.library is None else self.warmup_steps)
        learner = dataclasses.replace(
            state.learner, model=state.learner.model.primed(trials.view.observation, trials.transition)
        )
        learner, values = self.update(learner, trials, ready=ready, decay=decay, key=update_key)
        assert envs.spec.tasks is not None
        returns = {
            "trial_return": trials.transition.reward.sum(axis=1).mean(),
            "first_episode_return": trials.episode_return(0).mean(),
            "last_episode_return": trials.episode_return(envs.spec.tasks.trial_episodes - 1).mean(),
        }
        unfinished = trials.transition.finished.sum(axis=1) < envs.spec.tasks.trial_episodes
        tally = dataclasses.replace(Tally.of(trials.transition), cut=unfinished.sum())
        metrics = Metrics(tally, {**values, **returns}, blank=dict.fromkeys(values, ~ready), warming_up=~ready)
        return VariBADState(learner, env, state.schedule, key), metrics

    def collect(self, envs: Envs, model: BeliefModel, env: EnvState, key: PRNGKeyArray) -> tuple[EnvState, Trials]:
        """A trial of each of `tasks` new tasks, rounded up so that every copy plays."""
        assert envs.spec.tasks is not None
        task_key, key = jax.random.split(key)
        tasks = draw_tasks(task_key, math.ceil(self.tasks / envs.num_envs), envs.num_envs)
        length = envs.spec.tasks.trial_episodes * episode_room(self.episode_steps, envs.spec)
        return play_trials(envs.batch(), model, env, tasks, length, key)

    def update(
        self, learner: Learner, trials: Trials, *, ready: Any = True, decay: Any = 1.0, key: PRNGKeyArray
    ) -> tuple[Learner, Values]:
        """Learn from trials of `learner.model`. It is pure. Until it is `ready`, it only stores them."""
        policy_key, vae_key = jax.random.split(key)
        model, lessons = part_from(self, ActorCritic).lessons(learner.model, trials)
        library = learner.library and learner.library.adding(trials.story(model))
        learner = dataclasses.replace(learner, model=model, library=library)
        pretraining = self.pretraining_updates * (learner.updates == 0)

        def policy_job() -> tuple[Progress, Values]:
            return self._improve_policy(learner, lessons, ready, decay, policy_key)

        if library is None:
            results = [policy_job()]
        elif self.joint:
            if self.pretraining_updates:
                learner = _advanced(learner, self._fit_vae(learner, ready * pretraining, vae_key)[0])
            results = [policy_job()]
        else:
            vae_steps = ready * (self.vae_updates + pretraining)
            results = list(side_by_side(policy_job, lambda: self._fit_vae(learner, vae_steps, vae_key)))
        values: Values = {}
        for progress, own_values in results:
            learner, values = _advanced(learner, progress), values | own_values
        # The moments move last, so that the first ratios were 1, and the old values the centre of their clip.
        model = learner.model.including(trials.view.observation, lessons.context, trials.transition)
        return dataclasses.replace(learner, model=model, updates=learner.updates + ready), values

    def policy(self, state: VariBADState) -> Policy:
        return Policy(state.learner.model)

    def _improve_policy(
        self, learner: Learner, lessons: Lessons, ready: Any, decay: Any, key: PRNGKeyArray
    ) -> tuple[Progress, Values]:
        order_key, vae_key = jax.random.split(key)
        count, length = lessons.value.shape
        epochs, size = 1, count
        if self.learner == "ppo":
            epochs, size = self.epochs, min(count, max(1, (self.minibatch_size or count * length) // length))
            size = count // (count // size)
        # Minibatches are whole trials, as the encoder needs. Those left over sit an epoch out.
        order = shuffle(jnp.ones(count, bool), epochs, order_key)[:, : count - count % size].reshape(-1, size)

        def loss(model: BeliefModel, step: Array) -> tuple[Scalar, Values]:
            total, values = part_from(self, ActorCritic).loss(model, jax.tree.map(lambda x: x[order[step]], lessons))
            if self.joint and learner.library is not None:
                vae_loss, vae_values = self._vae_loss(model, learner.library, jax.random.fold_in(vae_key, step))
                total, values = total + self.vae_weight * vae_loss, values | vae_values
            return total, values

        names = parts_of(learner.model) if self.joint else ("policy",)
        optimisers = {name: self._optimisers(decay)[name] for name in names}
        return minimise(loss, learner.model, learner.optimisers, optimisers, jnp.int32(ready * len(order)))

    def _fit_vae(self, learner: Learner, steps: Array, key: PRNGKeyArray) -> tuple[Progress, Values]:
        def loss(model: BeliefModel, step: Array) -> tuple[Scalar, Values]:
            assert learner.library is not None
            return self._vae_loss(model, learner.library, jax.random.fold_in(key, step))

        optimisers = {name: self._optimisers(1.0)[name] for name in ("encoder", "decoders")}
        return minimise(loss, learner.model, learner.optimisers, optimisers, steps)

    def _vae_loss(self, model: BeliefModel, library: Ring, key: PRNGKeyArray) -> tuple[Scalar, Values]:
        sample_key, key = jax.random.split(key)
        return part_from(self, Elbo)(model, library.sample((self.vae_trials,), sample_key), key)

    def _optimisers(self, decay: Any) -> dict[str, Optimiser]:
        adam = optax.scale_by_adam()
        own = adam if self.optimiser == "adam" else optax.scale_by_rms(0.99, eps_in_sqrt=False)
        return {
            "policy": Optimiser(own, decay * self.learning_rate, self.max_gradient_norm),
            "encoder": Optimiser(adam, decay * self.vae_learning_rate, self.max_encoder_norm),
            "decoders": Optimiser(adam, decay * self.vae_learning_rate, self.max_decoder_norm),
        }


def _advanced(learner: Learner, progress: Progress) -> Learner:
    model = with_parts(learner.model, progress.params)
    return dataclasses.replace(learner, model=model, optimisers=learner.optimisers | progress.moments)
