"""An off-policy algorithm written outside Surefoot: DDPG whose target averages two critics.

surefoot train examples/own_off_policy.py:Averaged Pendulum-v1 --steps 2e4
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp

import surefoot as sf
from surefoot import parts

BLOCK, MINIBATCH, GAMMA, TAU = 64, 64, 0.99, 0.02


class State(eqx.Module):
    learner: parts.QLearner
    replay: parts.Replay
    stream: parts.Stream
    key: jax.Array


class Averaged(sf.Algorithm):
    """Each step learns from the replay buffer, and then collects a block of steps for it."""

    learning_rate: float = 1e-3
    warmup_steps: int = 1000

    @classmethod
    def refusal(cls, spec):
        return sf.DDPG.refusal(spec)  # Its actor needs continuous actions with bounds.

    def default_num_envs(self, spec):
        return 1

    def init(self, envs, horizon, key):
        model_key, env_key, key = jax.random.split(key, 3)
        architecture, optimiser = parts.Architecture((32, 32), "relu"), parts.Optimiser(self.learning_rate)
        model = parts.QModel.make(envs.spec, architecture, parts.ActionStd(std=0.1), critics=2, key=model_key)
        learner = parts.QLearner.start(model, parts.Targets(model.actor, model.critics), (optimiser, optimiser))
        replay = parts.Replay.blank(envs.spec, size=100_000, num_envs=envs.num_envs, block=BLOCK)
        noise = jnp.zeros((envs.num_envs, envs.spec.actions.size))  # What exploration remembers.
        return State(learner, replay, parts.Stream(envs.batch().reset(env_key), noise), key)

    def step(self, envs, state):
        draw_key, collect_key, key = jax.random.split(state.key, 3)
        drawn = state.replay.uniform((BLOCK, MINIBATCH), draw_key), jnp.zeros(BLOCK)  # This update needs no noise.

        def read(learner, picks):
            return state.replay.minibatch(picks, gamma=GAMMA).normalised(learner.model.normaliser, learner.reward_unit)

        count = BLOCK * (state.stream.env.total_steps >= self.warmup_steps)
        learner, values = parts.gradient_steps(self.update, state.learner, drawn, read, count, 1.0)
        exploration = parts.Exploration(warmup_steps=self.warmup_steps)
        stream, rollout = parts.collect(
            envs.batch(), learner.model, state.stream, BLOCK, collect_key, behaviour=exploration
        )
        normaliser = learner.model.normaliser.including(rollout.view.observation, rollout.average)
        learner = dataclasses.replace(learner, model=dataclasses.replace(learner.model, normaliser=normaliser))
        learner = learner.including_rewards(rollout.transition.reward, rollout.average)
        return State(learner, state.replay.adding(rollout), stream, key), parts.Metrics(
            parts.Tally.of(rollout.transition), values
        )

    def update(self, learner, batch, noise, decay):
        optimiser = parts.Optimiser(self.learning_rate)
        next_action = learner.targets.actor(batch.successor).mode()
        next_value = parts.each_value(learner.targets.critics, batch.successor, next_action).mean(axis=-1)
        fitted, values = learner.fit_critics(batch, next_value, next_action, optimiser)

        def actor_loss(actor):
            return -parts.each_value(
                fitted.model.critics, batch.observation, actor(batch.observation).mode()
            ).mean(), {}

        return fitted.fit_actor(actor_loss, optimiser)[0].move_targets(actor=TAU, critics=TAU), values

    def policy(self, state):
        return sf.Policy(state.learner.model)
