"""Deep Q-learning."""

import dataclasses
from typing import Annotated, Any, ClassVar, Literal, final

import equinox as eqx
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.off_policy.base import AbstractOffPolicy, Noise
from surefoot.envs.goals import Goals
from surefoot.envs.simulator import EnvSpec
from surefoot.experience.replay import Minibatch
from surefoot.experience.rollout import Rollout
from surefoot.maths.descent import Values
from surefoot.networks.greedy import GreedyModel, Penalty
from surefoot.networks.network import Architecture
from surefoot.settings import About
from surefoot.updates.exploration import EpsilonGreedy
from surefoot.updates.optimisers import actor_optimiser
from surefoot.updates.q_learning import Learner, Targets

_FADING_UPDATES = 10_000


class Inherited(eqx.Module):
    """The multipliers of the policy that a run started from. They are a floor that fades, as its own take over."""

    multipliers: Array

    def times(self, factor: Array) -> "Inherited":
        return self


@final
class DQN(AbstractOffPolicy):
    """Deep Q-learning, for discrete actions: one network values every action, and the policy takes the best.

    Mnih et al. (2015), by default with double Q-learning (van Hasselt et al., 2016), a dueling head (Wang et al., 2016)
    and n-step returns.
    """

    behaviour: ClassVar[type] = EpsilonGreedy

    double: Annotated[bool, About("The trained network chooses the next action, and the target one values it.")] = True
    dueling: Annotated[bool, About("Predict a state's value and each action's advantage apart.")] = True
    n_step: words.NStepUnlessHindsight = None  # type: ignore[assignment]
    loss: Annotated[
        Literal["squared", "huber"],
        About("The loss of a TD error. Huber's underrates rare large rewards and penalties."),
    ] = "squared"
    tau: words.Tau = 0.02
    target_update_interval: words.TargetUpdateInterval = 1
    optimiser: Annotated[words.ActorOptimiser, About(f"The optimiser. {words.OPTIMISERS}", code=True)] = "adam"
    learning_rate: Annotated[
        words.LearningRate, About("The learning rate, or an Optax schedule.", above=0, code=True)
    ] = 1e-3
    max_gradient_norm: words.MaxGradientNorm = 10.0
    updates_per_step: words.UpdatesPerStep = 0.5
    minibatch_size: words.ReplayMinibatchSize = 128

    initial_epsilon: Annotated[
        float | None,
        About(
            "The chance of a random action at first. None is 1, or without random_warmup the final one.",
            at_least=0,
            at_most=1,
        ),
    ] = None
    final_epsilon: Annotated[float, About("The chance that it falls to, linearly.", at_least=0, below=1)] = 0.02
    epsilon_fraction: Annotated[
        float, About("The fraction of the horizon over which it falls.", at_least=0, at_most=1)
    ] = 0.1
    hold_random_actions: Annotated[bool, About("While ε falls, keep up a random action for several steps.")] = True
    temperature: Annotated[
        float,
        About("The policy is a softmax of its values at this multiple of the rewards' root mean square.", above=0),
        words.WITH_COST_LIMIT,
    ] = 0.3

    @classmethod
    def refusal(cls, spec: EnvSpec) -> str | None:
        for leaf in spec.actions.leaves:
            if not leaf.is_discrete:
                return f"needs discrete actions, but the {leaf.name('action')} is {leaf}, which is continuous."
        return None

    def init_learner(self, spec: EnvSpec, key: PRNGKeyArray) -> Learner:
        budget = self.initial_budget(spec)
        own: dict[str, Any] = {"dueling": self.dueling, "epsilon": self.final_epsilon, "temperature": self.temperature}
        costs = len(self.limits.costs)
        model = GreedyModel.make(spec, Architecture.of(self), **own, costs=costs, **self.input_scaling, key=key)
        cost_critic = model.actor.penalty.cost_critic if model.actor.penalty else None
        limited: dict[str, Any] = {"cost_critic": cost_critic, "budget": budget}
        limited["extra_state"] = Inherited(jnp.zeros(costs)) if costs else None
        return Learner.start(model, Targets(critics=model.critics), (None, actor_optimiser(self)), **limited)

    def update(
        self, learner: Learner, batch: Minibatch, noise: Noise, decay: ArrayLike = 1.0
    ) -> tuple[Learner, Values]:
        assert learner.targets.critics
        chooser = learner.model if self.double else learner.model.with_critics(learner.targets.critics)
        by_value = chooser.actor(batch.successor, batch.successor_mask)
        next_action = by_value if self.limits.costs else by_value.mode()  # a* = argmax Q(s′, ·), among those allowed.
        next_value = learner.targets.critics[0](batch.successor, next_action)[:, 0]
        loss = _huber if self.loss == "huber" else jnp.square
        learner, values = learner.fit_critics(batch, next_value, next_action, actor_optimiser(self, decay), loss)
        due = learner.updates % self.target_update_interval == 0
        return learner.move_targets(critics=jnp.where(due, self.tau, 0.0)), values

    def observe(self, learner: Learner, rollout: Rollout, goals: Goals | None, decay: Scalar) -> tuple[Learner, Values]:
        """With cost limits, the policy also takes up the latest cost critic and multipliers."""
        if learner.budget is None:
            return super().observe(learner, rollout, goals, decay)
        # At first the policy's own are the latest, since `start_from` may have put them there.
        own = learner.model.actor.penalty
        budget, inherited = dataclasses.replace(learner.budget, costs=own.costs), Inherited(own.multipliers)
        adopted = dataclasses.replace(learner, cost_critic=own.cost_critic, budget=budget, extra_state=inherited)
        learner = trees.select(learner.budget.episode_cost.steps == 0, adopted, learner)
        learner, values = super().observe(learner, rollout, goals, decay)
        assert learner.budget
        floor = learner.extra_state.multipliers * jnp.exp(-learner.updates / _FADING_UPDATES)
        multipliers = jnp.maximum(learner.budget.lagrange.multipliers, floor)
        penalty = Penalty(learner.cost_critic, multipliers, learner.budget.costs)
        model = dataclasses.replace(learner.model, actor=dataclasses.replace(learner.model.actor, penalty=penalty))
        return dataclasses.replace(learner, model=model), values


def _huber(error: Array) -> Array:
    """Doubled, to be the squared error where that is small."""
    return 2 * optax.huber_loss(error)
