import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import surefoot as sf


class Throttles(sf.Env):
    """Ten steps. Each lever pays its position and costs its square, so a limit of d is best spent at sqrt(d / 10)."""

    observation_space = spaces.Box(0.0, 1.0, (1,))
    max_episode_steps = 10

    def __init__(self, levers=1, fixed_cost=0.0):
        self.action_space, self.fixed_cost = spaces.Box(-1.0, 1.0, (levers,)), fixed_cost

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        state = state + 0.1
        return state, sf.Outcome(state, action.sum(), state[0] > 0.95, info={"cost": action**2 + self.fixed_cost})


class Steady(sf.Env):
    """Reward 1 and cost 0.2 at each of 50 steps, whatever is done."""

    observation_space = spaces.Box(-1.0, 1.0, (1,))
    action_space = spaces.Discrete(2)
    max_episode_steps = 50

    def reset(self, key):
        return jnp.zeros(()), jax.random.uniform(key, (1,))

    def step(self, state, action, key):
        return state, sf.Outcome(jax.random.uniform(key, (1,)), 1.0, info={"cost": 0.2})


class Gamble(sf.Env):
    """One step. Action 1 pays 1 and costs 1, so under a limit of 0.7 the best policy is to take it at random."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, state, action, key):
        return state, sf.Outcome(state, action, terminated=True, info={"cost": action})


class Pulls(sf.Env):
    """Ten pulls of three arms. Two pay 1 and have a cost each, so limits of (2, 3) allow a return of 5."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(3)
    max_episode_steps = 10

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, state, action, key):
        costs = jnp.array([action == 1, action == 2], float)
        return state, sf.Outcome(state, costs.sum(), info={"cost": costs})


class Reactor(sf.Env):
    """It yields most at a temperature of 1, but each step above 0.6 costs `unit`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1.0, 1.0, (1,))
    max_episode_steps = 50

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, key):
        temperature = jax.random.uniform(key, (1,), minval=-0.2, maxval=0.2)
        return temperature, temperature

    def step(self, temperature, action, key):
        temperature = 0.8 * temperature + 0.3 * action + 0.01 * jax.random.normal(key)
        cost = self.unit * (temperature[0] > 0.6)
        return temperature, sf.Outcome(temperature, -((1 - temperature[0]) ** 2), info={"cost": cost})


class Mishap(sf.Env):
    """One step, which costs 10 with a small `chance`, whatever is done."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, chance=0.03):
        self.chance = chance

    def reset(self, key):
        return jnp.int32(0), jnp.int32(0)

    def step(self, state, action, key):
        return state, sf.Outcome(state, action, True, info={"cost": 10.0 * (jax.random.uniform(key) < self.chance)})
