"""Judging a policy from logs alone, by fitted Q evaluation (Le et al., 2019)."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, Scalar
from scipy.spatial import KDTree

from surefoot.envs.batch import Leaves
from surefoot.envs.masks import MASK_KEY
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.errors import SurefootError
from surefoot.evaluation.choosers import FunctionChooser
from surefoot.evaluation.controllers import Controller, as_controller
from surefoot.experience.logs.reading import read_data
from surefoot.experience.logs.steps import Logs
from surefoot.maths.average import Average
from surefoot.maths.descent import Optimiser, Values
from surefoot.networks.actor import flat_action
from surefoot.networks.branches import is_discrete
from surefoot.networks.encoders import as_floats
from surefoot.networks.network import Architecture, Inputs, Network
from surefoot.networks.normaliser import Normaliser
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import ActionCritic
from surefoot.options import DataEvalOptions
from surefoot.settings import from_arguments

_MINIBATCH, _RATE, _TAU, _FEWEST_STARTS = 256, 2e-3, 0.1, 20
_NETWORKS = Architecture((64, 64), "silu")
_PROBES, _NEIGHBOURS, _MOST_COMPARED, _ROWS_AT_ONCE = 1000, 30, 100_000, 8192
_NO_MEMORY = "Fitted Q evaluation needs a policy with no memory and no randomness. Judge this one in a simulator."
_CLOSE_ENOUGH, _MOST_STRAYED = 0.05, 0.2
"""An action this near to a logged one, where the bounds are ±1, is covered; and the share of steps that may not be."""


@dataclasses.dataclass(frozen=True)
class DataScore:
    """Estimated discounted returns, of a policy and of whatever made the logs."""

    value: float
    logged_value: float
    strayed: float
    """The share of logged states in which the policy takes an action unlike any that was logged in similar states."""
    gamma: float
    starts: str
    """The states that the values are averaged over."""

    @property
    def is_supported(self) -> bool:
        """Whether the policy stays near enough to the data for its `value` to mean anything."""
        return self.strayed <= _MOST_STRAYED

    def __str__(self) -> str:
        logged = f"The logged controller's is {self.logged_value:.4g} (γ = {self.gamma:g}, from {self.starts})."
        strays = f"In {self.strayed:.0%} of the logged states it acts unlike anything that was logged in similar ones"
        if not self.is_supported:
            return f"These logs cannot judge this policy. {strays}, so an estimate of its value means nothing. {logged}"
        return f"The policy's estimated discounted return is {self.value:.4g}. {logged} {strays}."


def evaluate_on_data(
    policy: Any,
    data: Any,
    *,
    columns: Mapping[str, Any] | None = None,
    gamma: float = 0.99,
    steps: int = 20_000,
    seed: int = 0,
) -> DataScore:
    """Estimate a policy's value from logs, with no simulator, beside that of the controller that made them.

    Args:
        policy: As in `evaluate`. It must have no memory, and acts greedily.
        data: As in `train`. It needs rewards.
        columns: As in `train`.
        gamma: The discount factor. The values are discounted returns, not an episode's sum.
        steps: Gradient steps for each of the two Q-functions.
        seed: The random seed.
    """
    options, controller = from_arguments(DataEvalOptions, locals()), as_controller(policy, "evaluate_on_data")
    logs = read_data(
        data, options.columns, _unbounded(controller.model.spec) if isinstance(controller, Policy) else None
    )
    reward, spec = logs.require_rewards("Fitted Q evaluation").astype(np.float32), _spanning(logs)
    # The successor of one row is the next one's observation, wherever their episode goes on.
    goes_on, taken = np.append(~logs.first[1:], False), flat_action(spec.actions, logs.action)
    if np.mean(~goes_on & ~logs.terminated) > 0.5:
        raise SurefootError("Most rows of the data do not lead to the next. Put each episode's steps in their order.")
    chosen, next_chosen = _choices(controller, spec, logs.observation), np.zeros_like(taken)
    next_chosen[goes_on] = chosen[1:][goes_on[:-1]]
    next_chosen[~goes_on] = _choices(controller, spec, [part[~goes_on] for part in logs.successor])

    observation, successor = (spec.narrowed(parts) for parts in (logs.observation, logs.successor))
    normaliser = Normaliser.make(spec.observations).including(observation, Average(jnp.ones(len(logs))))
    seen, next_seen = map(jax.jit(Normaliser.__call__), (normaliser,) * 2, (observation, successor))
    discount, has_starts = np.float32(options.gamma * ~logs.terminated), logs.first.sum() >= _FEWEST_STARTS
    starts = np.flatnonzero(logs.first if has_starts else np.ones(len(logs)))
    starts = starts[:: 1 + len(starts) // _ROWS_AT_ONCE]
    usual_key, key = jax.random.split(jax.random.key(options.seed))
    usual, next_usual = _usual_actions(spec, options.steps // 4, seen, taken, next_seen, key=usual_key)
    fit = partial(_value, spec, options.steps, (seen, taken - usual, reward, discount, next_seen), starts, key=key)
    value = fit(chosen - usual, next_chosen - next_usual, np.ones(len(logs), bool))
    logged_value = fit(taken - usual, np.roll(taken, -1, axis=0) - next_usual, goes_on | logs.terminated)
    strayed = _strayed(spec, seen, taken, chosen, np.random.default_rng(options.seed))
    where = "the episodes' starts" if has_starts else "every logged state"
    return DataScore(float(value), float(logged_value), strayed, options.gamma, where)


def _unbounded(spec: EnvSpec) -> EnvSpec:
    """Bounds that only some logs implied hold neither other logs nor a controller."""
    return _with_bounds(spec, [-np.inf], [np.inf])


def _spanning(logs: Logs) -> EnvSpec:
    """The spec in which actions are scaled: by these logs' range, unless they have bounds of their own."""
    return _with_bounds(logs.spec, logs.action[0].min(axis=0), logs.action[0].max(axis=0))


def _with_bounds(spec: EnvSpec, low: Any, high: Any) -> EnvSpec:
    leaf = spec.actions.leaves[0]
    if not spec.spaces_from_data or leaf.is_discrete:
        return spec
    leaf = dataclasses.replace(leaf, lows=tuple(np.ravel(low).tolist()), highs=tuple(np.ravel(high).tolist()))
    return dataclasses.replace(spec, actions=Space((leaf,)))


def _choices(controller: Controller, spec: EnvSpec, observation: list[np.ndarray]) -> np.ndarray:
    """The controller's flat action for each observation."""
    count = len(observation[0])
    if isinstance(controller, Policy) and controller.recurrent:
        raise SurefootError(_NO_MEMORY)
    if not isinstance(controller, Policy):
        choose, rows = FunctionChooser(controller, _unbounded(spec)), zip(*observation, strict=True)
        batches = [choose.one(row, None) for row in rows]
        if any(
            not np.array_equal(*pair)
            for pair in zip(choose.one([part[0] for part in observation], None), batches[0], strict=True)
        ):
            raise SurefootError(_NO_MEMORY)
    else:
        masks = [
            part for leaf, part in zip(spec.observations.leaves, observation, strict=True) if leaf.path == (MASK_KEY,)
        ]
        if spec.masked and not masks:
            raise SurefootError("This policy needs action masks, which logs do not hold. Judge it in a simulator.")
        parts = [*spec.narrowed(observation), *(mask.reshape(count, -1) != 0 for mask in masks)]
        chunks = ([part[start : start + _ROWS_AT_ONCE] for part in parts] for start in range(0, count, _ROWS_AT_ONCE))
        leaves = len(observation)
        batches = [controller._decide_rows(own[:leaves], own[-1] if masks else None, None, None)[0] for own in chunks]
    return flat_action(spec.actions, list(map(np.concatenate, zip(*batches, strict=True))))


@partial(jax.jit, static_argnums=(0, 1))
def _usual_actions(
    spec: EnvSpec, steps: int, seen: Leaves, taken: Array, next_seen: Leaves, *, key: PRNGKeyArray
) -> tuple[Array, Array]:
    """The mean logged action at each observation and each successor.

    Q reads an action as its difference from this. Given the action itself, which a controller makes a function of the
    state, Q would credit it with effects of the state; and each step would add that error to the value again.
    """

    def step(i: Array, carry: tuple[Network, Any]) -> tuple[Network, Any]:
        index = jax.random.randint(jax.random.fold_in(key, i), (_MINIBATCH,), 0, len(taken))

        def loss(network: Network) -> tuple[Scalar, Values]:
            return jnp.mean((network(Inputs(tuple(part[index] for part in seen))) - taken[index]) ** 2), {}

        return Optimiser(_RATE).decayed(1 - i / max(steps, 1)).step(loss, *carry)[:2]

    first = Network(spec.observations, _NETWORKS, taken.shape[1], head_gain=0.01, key=key)
    network, _ = jax.lax.fori_loop(0, steps, step, (first, Optimiser(_RATE).init(first)))
    return network(Inputs(seen)), network(Inputs(next_seen))


@partial(jax.jit, static_argnums=(0, 1))
def _value(
    spec: EnvSpec,
    steps: int,
    rows: tuple[Any, ...],
    starts: Array,
    action: Float[Array, "row entry"],
    next_action: Float[Array, "row entry"],
    known: Array,
    *,
    key: PRNGKeyArray,
) -> Scalar:
    """Regress Q on r + γ·Q̃(s′, `next_action`), where that is `known`; and average Q(s, `action`) over the `starts`."""
    seen, taken, reward, discount, next_seen = rows
    # Q is the logs' mean value plus the network, which has far less to learn than from zero.
    mean = reward.mean() / (1 - discount.mean())
    unit = jnp.sqrt(jnp.mean((reward + (discount - 1) * mean) ** 2)) + 1e-6 * jnp.abs(mean) + 1e-18
    shifted, (critic_key, draw_key) = (reward + (discount - 1) * mean) / unit, jax.random.split(key)

    def at(index: Array, observation: Leaves, action: Array) -> tuple[Leaves, Array]:
        return jax.tree.map(lambda part: part[index], (observation, action))

    def step(i: Array, carry: tuple[ActionCritic, ActionCritic, Any]) -> tuple[ActionCritic, ActionCritic, Any]:
        critic, target, opt_state = carry
        index_key, noise_key = jax.random.split(jax.random.fold_in(draw_key, i))
        index = jax.random.randint(index_key, (_MINIBATCH,), 0, len(reward))
        y = shifted[index] + discount[index] * target(*at(index, next_seen, next_action))[:, 0]
        # The noise keeps Q from reading much into differences of action that are too small to have shown an effect.
        observation, logged = at(index, seen, taken)
        blurred = logged + _CLOSE_ENOUGH * jax.random.normal(noise_key, logged.shape)

        def loss(critic: ActionCritic) -> tuple[Scalar, Values]:
            return jnp.mean(known[index] * (critic(observation, blurred)[:, 0] - y) ** 2), {}

        critic, opt_state, _ = Optimiser(_RATE).decayed(1 - i / steps).step(loss, critic, opt_state)
        return critic, optax.incremental_update(critic, target, _TAU), opt_state

    first = ActionCritic(spec, _NETWORKS, key=critic_key)
    critic, *_ = jax.lax.fori_loop(0, steps, step, (first, first, Optimiser(_RATE).init(first)))
    return mean + unit * critic(*at(starts, seen, action)).mean()


def _strayed(spec: EnvSpec, seen: Leaves, taken: np.ndarray, chosen: np.ndarray, random: np.random.Generator) -> float:
    """The share of states where no similar one logged an action near the chosen one.

    Near is as near as 19 in 20 logged actions are to another of their neighbours'.
    """
    rows = random.permutation(len(taken))[:_MOST_COMPARED]
    pairs = zip(spec.observations.leaves, seen, strict=True)
    states = np.hstack([np.reshape(as_floats(leaf, part[rows]), (len(rows), -1)) for leaf, part in pairs])
    _, near = KDTree(states).query(states[:_PROBES], k=list(range(1, min(_NEIGHBOURS, len(rows)) + 1)))
    probes, near = rows[:_PROBES], rows[near]
    gaps, own = (np.abs(taken[near] - actions[probes, None]).max(axis=-1) for actions in (chosen, taken))
    usual = np.quantile(own.min(axis=1, where=near != probes[:, None], initial=2.0), 0.95)
    return float(np.mean(gaps.min(axis=1) > (0 if is_discrete(spec.actions) else max(usual, _CLOSE_ENOUGH))))
