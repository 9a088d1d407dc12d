"""Playing whole trials, which are several episodes of one task."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from surefoot.envs.batch import Batch, EnvState, Leaves, Transition, View
from surefoot.networks.belief_model import BeliefModel, BeliefState
from surefoot.networks.inference import Step, action_features
from surefoot.networks.model import PreviousStep


class Trajectory(eqx.Module):
    """What an encoder learns from, shaped (trial, time). Observations and rewards are raw."""

    observation: Leaves
    action: Float[Array, "trial time action"]
    reward: Float[Array, "trial time"]
    successor: Leaves
    ended: Bool[Array, "trial time"]
    valid: Bool[Array, "trial time"]
    hints: Float[Array, "trial hint"] | None

    def steps(self, model: BeliefModel) -> Step:
        observation, successor = model.normaliser(self.observation), model.normaliser(self.successor)
        return Step(observation, self.action, self.reward / model.reward_unit, successor, self.ended)


class Trials(eqx.Module):
    """Every step, shaped (trial, time). Those after a trial's end are not valid."""

    view: View
    boundary: Bool[Array, "trial time"]
    """Whether the last step ended an episode."""
    noise: Float[Array, "trial time latent"]
    """The noise behind the latent that the policy saw, if it sees a sample."""
    action: Leaves
    transition: Transition

    def trajectory(self, model: BeliefModel) -> Trajectory:
        seen, taken = self.view.observation, self.transition
        action = action_features(model.spec.actions, self.action)
        hints = None if self.view.hints is None else self.view.hints[:, 0]
        return Trajectory(seen, action, taken.reward, taken.successor, taken.finished, taken.valid, hints)

    def episode_return(self, episode: int) -> Float[Array, " trial"]:
        return self.transition.reward.sum(axis=1, where=jnp.cumsum(self.boundary, axis=1) == episode)


class _Progress(NamedTuple):
    env: EnvState
    belief_state: BeliefState
    boundary: Array
    finished: Array
    """How many episodes of each trial are over."""


def play_trials(
    batch: Batch, model: BeliefModel, env: EnvState, tasks: Int[Array, "wave env"], length: int, key: PRNGKeyArray
) -> tuple[EnvState, Trials]:
    """One trial of each task, from the initial belief state. One that has not ended after `length` steps is cut."""
    assert batch.spec.tasks is not None
    episodes, nobody = batch.spec.tasks.trial_episodes, jnp.zeros(batch.size, bool)

    def step(at: _Progress, chance: tuple[Any, ...]) -> tuple[_Progress, Trials]:
        latent_noise, action_noise, key = chance
        action = model.distribution(at.env.view, at.belief_state, at.boundary, latent_noise).shape_noise(action_noise)
        env, taken = batch.step(at.env, model.actor.to_env(action), key, at.finished < episodes)
        outcome = PreviousStep(taken.reward, taken.successor, taken.finished)
        belief_state = model.informed(model.having_taken(at.belief_state, action), outcome)
        after = _Progress(env, belief_state, taken.finished, at.finished + taken.finished)
        return after, Trials(at.env.view, at.boundary, latent_noise, action, taken)

    def wave(env: EnvState, plan: tuple[Array, PRNGKeyArray]) -> tuple[EnvState, Trials]:
        start_key, latent_key, action_key, env_key = jax.random.split(plan[1], 4)
        env, belief_state = batch.restart(env, ~nobody, start_key, plan[0]), model.initial_belief_state(batch.size)
        noise_size = model.design.latent_size if model.design.sample_latent else 0
        latent_noise = jax.random.normal(latent_key, (length, batch.size, noise_size))
        like = jax.eval_shape(model.distribution, env.view, belief_state, nobody, latent_noise[0])
        action_noise = jax.vmap(like.noise)(jax.random.split(action_key, length))
        chances = latent_noise, action_noise, jax.random.split(env_key, length)
        end, trials = jax.lax.scan(step, _Progress(env, belief_state, nobody, nobody.astype(jnp.int32)), chances)
        return end.env, trials

    env, waves = jax.lax.scan(wave, env, (tasks, jax.random.split(key, len(tasks))))
    return env, jax.tree.map(lambda array: jax.lax.collapse(array.swapaxes(1, 2), 0, 2), waves)
