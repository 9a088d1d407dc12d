"""Saving a Python environment's state, and stepping on from one that was saved."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from surefoot.envs.masks import allowed_actions, mask_size
from surefoot.envs.python.serial import SerialSimulator
from surefoot.envs.python.wrappers import Layer, attribute, defining_modules, layers
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import is_a
from surefoot.errors import SurefootError

_TRIES, _STEPS_BETWEEN, _MOST_REPEATS = 8, 3, 2000


class NoRestartError(SurefootError):
    """An environment cannot be put back in a state that it was in."""


class Saving(Layer):
    """Gives the environment's state, as a flat array, for its `hints`.

    That is `get_state()`; or MuJoCo's positions, velocities and activations; or a classic-control task's `state`.
    """

    def __init__(self, env: Any) -> None:
        self.env, self.unwrapped = env, getattr(env, "unwrapped", env)
        self._get, self._set = attribute(env, "get_state"), attribute(env, "set_state")
        self._time_limits = [layer for layer in layers(env) if is_a(layer, "TimeLimit")]
        if self._get is None and is_a(self.unwrapped, "MujocoEnv"):
            self._get, self._set = self._get_mujoco, self._set_mujoco
        elif self._get is None and any(".envs.classic_control." in name for name in defining_modules(self.unwrapped)):
            self._get, self._set = lambda: self.unwrapped.state, lambda state: setattr(self.unwrapped, "state", state)

    def state(self) -> np.ndarray:
        with contextlib.suppress(TypeError, ValueError):
            if self._get and self._set:
                return np.array(self._get(), float).ravel()
        raise NoRestartError("Give it methods get_state(), which returns an array of numbers, and set_state(array).")

    def hints(self) -> np.ndarray:
        """Compiled code has 32 bits, so each number goes as two: its nearest there, and then what that leaves."""
        nearest = (state := self.state()).astype(np.float32)
        return np.concatenate([nearest, state - nearest])

    @staticmethod
    def states_in(hints: np.ndarray) -> np.ndarray:
        return hints.reshape(len(hints), 2, -1).sum(axis=1, dtype=float)

    def restore(self, state: Any) -> None:
        for wrapper in self._time_limits:
            wrapper._elapsed_steps = 0
        self._set(np.array(state, float).ravel())

    def _get_mujoco(self) -> np.ndarray:
        data = self.unwrapped.data
        return np.concatenate([data.qpos, data.qvel, data.act])

    def _set_mujoco(self, state: np.ndarray) -> None:
        model, data = self.unwrapped.model, self.unwrapped.data
        positions, velocities, data.act[:] = np.split(state, [model.nq, model.nq + model.nv])
        self.unwrapped.set_state(positions, velocities)


class Restarter(SerialSimulator):
    """One environment, whose steps each begin from a given state. Its `spec` has a `state_size`."""

    def __init__(self, env: Saving, spec: EnvSpec) -> None:
        super().__init__([env], spec, exact=bool(spec.origins))
        self._env, self.state_of = env, attribute(env, "state_of")
        self.reset([0])

    def start(self, seeds: np.ndarray) -> np.ndarray:
        """The records' bytes after a reset with each seed."""
        rows = self.records.bytes.repeat(len(seeds), axis=0)
        for row, seed in enumerate(seeds):
            self.reset([seed])
            rows[row] = self.records.bytes[0]
        return rows

    def step_from(
        self, states: Any, actions: Sequence[np.ndarray], seeds: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """The records' bytes after one step from each wanted state. The seed fixes that step's randomness."""
        rows = np.zeros((len(seeds), self.records.bytes.shape[1]), np.uint8)
        for row in np.flatnonzero(wanted):
            self._env.restore(states[row])
            rows[row] = self._seeded_step([part[row : row + 1] for part in actions], int(seeds[row]))
        return rows

    def check(self) -> None:
        """Raise unless a step from a restored state shows what it did before, and depends on nothing else."""
        for seed in range(_TRIES):
            self._wander(seed)
            state, action = self._env.state(), self._random_action(seed)
            real = self._outcome(action, seed)
            self._env.restore(state)
            restored = self._outcome(action, seed)
            # MuJoCo's rewards may read positions from within the last step, so only restored ones need agree.
            agrees = _are_close(real[0], restored[0])
            self._wander(seed + _TRIES)
            for _ in range(1 if seed else min(self._spec.assumed_episode_steps, _MOST_REPEATS)):  # It may have a clock.
                self._env.restore(state)
                agrees &= all(map(_are_close, restored, self._outcome(action, seed)))
            if not agrees:
                raise NoRestartError(
                    "From a restored state it steps otherwise than it did. Give its outermost wrapper the methods "
                    "get_state() and set_state(array), for all that it and the wrappers remember, and draw any noise "
                    "from self.np_random."
                )

    def _outcome(self, action: Sequence[np.ndarray], seed: int) -> list[np.ndarray]:
        self._seeded_step(action, seed)
        records, ended = self.records, self.records.terminated | self.records.truncated
        seen = np.concatenate([part.ravel() for part in self._spec.narrowed(records.successor)], dtype=float)
        return [seen, records.reward.copy(), ended * 1.0, records.mask * (1.0 - ended)]

    def _seeded_step(self, action: Sequence[np.ndarray], seed: int) -> np.ndarray:
        with self._streams:
            self._streams.seed(0, seed, self._env)
            self._env.unwrapped.np_random = np.random.default_rng(seed)
            self._step(action, np.ones(1, bool))
        return self.records.bytes[0]

    def _wander(self, seed: int) -> None:
        self.reset([seed])
        for step in range(_STEPS_BETWEEN):
            self._seeded_step(self._random_action([seed, step]), seed + step)

    def _random_action(self, seed: Any) -> list[np.ndarray]:
        spec = self._spec
        masks = self.records.mask if spec.masked else np.zeros((1, mask_size(spec.actions)))
        return allowed_actions(spec.actions, masks, np.random.default_rng(seed))


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """To a thousandth of the largest entry, so that units do not matter."""
    return bool(np.allclose(first, second, rtol=0, atol=1e-3 * np.abs(first).max(initial=0)))
