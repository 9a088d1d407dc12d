"""Small teams, in Python and in JAX. Each agent sees the time, and is paid 1 for each step that it acts."""

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import surefoot as sf

SHIFTS = {"early": (0, 2), "late": (0, 5)}


def box(size):
    return spaces.Box(-1.0, 1.0, (size,))


def only_choice(time, slot):
    return (time + slot) % 3


class Shifts:
    """Each agent works from the start of its shift to its end, where it terminates unless it is among `cut`.

    Its dicts run backwards. With `masks` ("info" or "observation") one choice is allowed at a time, and none at the
    end. With `padded` it shows and pays NaN to the absent, and with `lingering` it lists those who have left.
    """

    def __init__(self, shifts=SHIFTS, cut=(), masks=None, team_reward=None, padded=False, lingering=False):
        self.possible_agents, self.agents, self.shifts, self.cut = list(shifts), [], shifts, cut
        self.masks, self.team_reward, self.padded, self.lingering = masks, team_reward, padded, lingering

    def observation_space(self, agent):
        if self.masks == "observation":
            return spaces.Dict({"observation": box(1), "action_mask": spaces.MultiBinary(3)})
        return box(1)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents[:] = self.working()
        return self.show(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.working())
        if self.masks:
            assert actions == {agent: self.choice(agent) for agent in actions}
        self.time += 1
        self.agents[:] = self.possible_agents if self.lingering else self.working()
        shown = [agent for agent in reversed(self.shifts) if agent in actions or agent in self.working()]
        over = {agent: agent not in self.working() for agent in shown}
        observations, infos = self.show(shown)
        if self.team_reward == "top":
            infos["team_reward"] = 10.0
        if self.team_reward == "each":
            infos = {agent: info | {"team_reward": 10.0} for agent, info in infos.items()}
        rewards = dict.fromkeys(self.shifts if self.padded else (), np.nan) | dict.fromkeys(shown, 1.0)
        terminated = {agent: over[agent] and agent not in self.cut for agent in shown}
        return observations, rewards, terminated, {agent: over[agent] and agent in self.cut for agent in shown}, infos

    def working(self):
        return [agent for agent, (start, end) in self.shifts.items() if start <= self.time < end]

    def choice(self, agent):
        return only_choice(self.time, self.possible_agents.index(agent))

    def show(self, agents):
        observations = {agent: np.full(1, self.time, np.float32) for agent in agents}
        masks = {agent: np.eye(3, dtype=np.int8)[self.choice(agent)] * (agent in self.working()) for agent in agents}
        if self.masks == "observation":
            observations = {
                agent: {"observation": observations[agent], "action_mask": masks[agent]} for agent in agents
            }
        padding = dict.fromkeys(self.shifts if self.padded else (), np.full(1, np.nan))
        infos = {agent: {"action_mask": masks[agent]} if self.masks == "info" else {} for agent in agents}
        return padding | observations, infos


class JaxShifts(sf.Env):
    """`Shifts` with everyone there at the start, and always padded. A forbidden choice is paid nothing."""

    def __init__(self, shifts=SHIFTS, cut=(), masks=None, team_reward=None):
        self.possible_agents, self.ends = tuple(shifts), {agent: end for agent, (_, end) in shifts.items()}
        self.cut, self.masks, self.team_reward = cut, masks, team_reward
        twin = Shifts(shifts, masks=masks)
        self.observation_space = {agent: twin.observation_space(agent) for agent in shifts}
        self.action_space = {agent: twin.action_space(agent) for agent in shifts}

    def reset(self, key):
        return jnp.int32(0), self.show(jnp.int32(0))

    def step(self, state, action, key):
        time, rewards = state + 1, {}
        for agent, mask in reversed(self.allowed(state).items()):
            rewards[agent] = jnp.where(time > self.ends[agent], jnp.nan, mask[action[agent]] if self.masks else 1.0)
        terminated = {agent: (time == end) & (agent not in self.cut) for agent, end in self.ends.items()}
        truncated = {agent: (time == end) & (agent in self.cut) for agent, end in self.ends.items()}
        info = {"team_reward": 10.0} if self.team_reward else {}
        return time, sf.Outcome(self.show(time), rewards, terminated, truncated, info)

    def action_mask(self, state):
        return self.allowed(state) if self.masks == "method" else None

    def allowed(self, time):
        ends = enumerate(self.ends.items())
        return {agent: (jnp.arange(3) == only_choice(time, slot)) & (time < end) for slot, (agent, end) in ends}

    def show(self, time):
        seen = {agent: jnp.where(time > end, jnp.nan, time)[None] for agent, end in reversed(self.ends.items())}
        if self.masks == "observation":
            return {
                agent: {"observation": seen[agent], "action_mask": own} for agent, own in self.allowed(time).items()
            }
        return seen


class Unequal(Shifts):
    """3 and 5 observations, 1 and 2 actions."""

    def observation_space(self, agent):
        return box({"early": 3, "late": 5}[agent])

    def action_space(self, agent):
        return spaces.Box(0.0, 4.0, ({"early": 1, "late": 2}[agent],))

    def step(self, actions):
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        return super().step(actions)

    def show(self, agents):
        observations, infos = super().show(agents)
        return {agent: np.resize(observations[agent], self.observation_space(agent).shape) for agent in agents}, infos


def altered(base, method, change):
    """A class like `base`, with `change(self, result)` made to what a method returns."""
    return type(
        base.__name__, (base,), {method: lambda self, *a, **k: change(self, getattr(base, method)(self, *a, **k))}
    )


def obedient(observations, action_mask):
    return {agent: action_mask[agent].argmax() if action_mask else 0 for agent in observations}


def returns(score):
    return {agent: own.tolist() for agent, own in score.agent_returns.items()}
