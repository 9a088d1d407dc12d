"""A team's rollout as each of its agents lived it. A single agent's passes through unchanged."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from surefoot.envs.batch import Leaves
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.team import team_of
from surefoot.experience.rollout import Rollout
from surefoot.networks.team import presence


def with_team_state(rollout: Rollout) -> Rollout:
    """The rollout, with any global state of a team as the last leaf of its observations and successors."""
    view, taken = rollout.view, rollout.transition
    if view.hints is None or taken.successor_hints is None:
        return rollout
    view = dataclasses.replace(view, observation=(*view.observation, view.hints))
    taken = dataclasses.replace(taken, successor=(*taken.successor, taken.successor_hints))
    return dataclasses.replace(rollout, view=view, transition=taken)


def for_own_rewards(spec: EnvSpec, rollout: Rollout) -> Rollout:
    """With each agent's own rewards and endings. Only the steps in which an agent acted are valid for it."""
    if (agents := rollout.transition.agents) is None:
        return rollout
    team, taken = team_of(spec), rollout.transition
    left = ~presence(team, taken.successor) | taken.truncated[..., None]
    acted = presence(team, rollout.view.observation) & taken.valid[..., None]
    return _with(spec, rollout, (agents.reward, agents.terminated, left, acted))


def for_team_signals(spec: EnvSpec, rollout: Rollout) -> Rollout:
    """With the team's reward and endings for every agent, so that one that leaves is credited with what follows."""
    if not spec.agents:
        return rollout
    taken = rollout.transition
    signals = taken.reward, taken.terminated, taken.truncated, taken.valid
    return _with(spec, rollout, [for_each_agent(spec, signal) for signal in signals])


def for_each_agent(spec: EnvSpec, signal: Array) -> Array:
    """A number of each step, repeated for each agent of a team."""
    return jnp.repeat(signal[..., None], len(spec.agents), axis=-1) if spec.agents else signal


def _with(spec: EnvSpec, rollout: Rollout, outcome: Sequence[Array]) -> Rollout:
    reward, terminated, truncated, valid = (array[..., team_of(spec).order] for array in outcome)
    changes: dict[str, Any] = {"reward": reward, "terminated": terminated, "truncated": truncated, "valid": valid}
    taken = dataclasses.replace(rollout.transition, successor_if_cut=_with_the_cut(spec, rollout), **changes)
    return dataclasses.replace(rollout, transition=taken)


def _with_the_cut(spec: EnvSpec, rollout: Rollout) -> Leaves:
    team, taken = team_of(spec), rollout.transition
    assert taken.agents
    remains = presence(team, taken.successor) | (presence(team, rollout.view.observation) & ~taken.agents.terminated)
    at = team.present_leaf
    return *taken.successor[:at], remains.astype(taken.successor[at].dtype), *taken.successor[at + 1 :]
