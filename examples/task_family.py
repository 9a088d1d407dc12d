"""A family of tasks of your own, in JAX: a slider whose motor is wired one way or the other.

python examples/task_family.py
"""

import gymnasium as gym
import jax
import jax.numpy as jnp

import surefoot as sf


class Slider(sf.Env):
    """It is paid for being near 1. No one policy suits both wirings, but one gradient step can tell them apart."""

    observation_space = gym.spaces.Box(-5.0, 5.0, (1,))
    action_space = gym.spaces.Box(-1.0, 1.0, (1,))
    max_episode_steps = 10

    def sample_task(self, key):
        return jax.random.rademacher(key, ())

    def set_task(self, task):
        self.wiring = task

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, place, action, key):
        place += 0.2 * self.wiring * action
        return place, sf.Outcome(place, -jnp.abs(place[0] - 1))


def main(steps=400_000):
    run = sf.train(sf.MAML(hidden_sizes=(16,)), Slider, steps=steps, eval_episodes=0)
    print("Return before and after an update:", sf.adapt(run.policy, Slider, updates=1, tasks=20).mean_returns)


if __name__ == "__main__":
    main()
