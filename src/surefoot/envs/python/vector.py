"""Gymnasium vector environments, in any autoreset mode."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from surefoot.envs.masks import MASK_KEY, MASK_METHOD, find_mask, flatten_mask, mask_size
from surefoot.envs.python.contract import close_env, five_values, two_values, wrong_costs
from surefoot.envs.python.games import REPORT_KEY, Scorekeeper, report_in
from surefoot.envs.python.probe import mild_action
from surefoot.envs.python.randomness import SeededOnArrival, Streams
from surefoot.envs.python.vector_info import Info, final_info, lossless_infos, read_entries, read_masks, read_numbers
from surefoot.envs.python.wrappers import layers
from surefoot.envs.simulator import COST_KEY, EnvSpec, Records, Simulator, number_or_nan
from surefoot.envs.spaces import Space, is_a
from surefoot.errors import SurefootError

_MOST_TRIES_TO_SETTLE = 100


class VectorSimulator(Simulator):
    """Sub-environments that all step at once. In next-step mode, a step in which one only resets is not `valid`.

    `seed_each` says that `reset` takes a list of seeds, as Gymnasium's own vector environments do. Any other is given
    one seed.
    """

    def __init__(
        self, env: Any, spec: EnvSpec, *, exact: bool = False, owned: bool = True, seed_each: bool = False
    ) -> None:
        self.records = Records(spec, env.num_envs, exact=exact)
        self._env, self._spec, self._mode, self._to_close = env, spec, autoreset_mode(env), [env] if owned else []
        self._base = getattr(env, "unwrapped", env)
        self._standard = isinstance(self._base, SyncVectorEnv | AsyncVectorEnv)
        self._seed_each = seed_each or self._standard
        self._numeric_keys = {COST_KEY, *(name for _, name, _ in spec.info_columns)}
        self._streams, self._ask_masks = Streams(spec.generators, 1), mask_method(env, spec.actions)
        self._scorekeepers = [Scorekeeper(None, has_lives=spec.has_lives) for _ in range(env.num_envs)]
        self._lengths = np.zeros(env.num_envs, int)
        # That wrapper knows no more than these records do, and miscounts where sub-environments are reset one by one.
        self._reads_reports = not any(is_a(layer, "RecordEpisodeStatistics") for layer in layers(env))
        self._everyone, self._resetting = np.ones(env.num_envs, bool), np.zeros(env.num_envs, bool)
        # Without shared memory, AsyncVectorEnv's reset does not cancel a pending autoreset.
        self._reset_leaks = self._mode is AutoresetMode.NEXT_STEP and not getattr(self._base, "shared_memory", True)

    def reset(self, seeds: Sequence[int | None]) -> None:
        plain_seeds = [None if seed is None else int(seed) for seed in seeds]
        chosen = np.array([seed is not None for seed in seeds])
        if chosen.any():
            self._seed_generators(plain_seeds)
        if chosen.all():
            if self._reset_leaks:
                self._settle()
            self._start(chosen, seed=plain_seeds if self._seed_each else plain_seeds[0])
        elif chosen.any():
            if not self._standard or self._reset_leaks:
                raise SurefootError(
                    "This algorithm restarts environments singly, which this vector environment cannot. Pass an id, "
                    "a class or a factory of single environments."
                )
            self._start(chosen, seed=plain_seeds, options={"reset_mask": chosen.copy()})
        self._resetting &= ~chosen
        self._lengths[chosen] = 0

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        records = self.records
        records.extras.fill(np.nan)
        if not active.any():
            records.reward[:] = records.valid[:] = records.terminated[:] = records.truncated[:] = False
            return
        observation, reward, terminated, truncated, info, costs = self._step(actions)
        valid = ~self._resetting
        records.valid[:], records.reward[:] = valid, self._one_each(reward, "reward", float)
        records.terminated[:] = valid & self._one_each(terminated, "terminated", bool)
        records.truncated[:] = valid & self._one_each(truncated, "truncated", bool)
        ended = records.terminated | records.truncated
        same_step = self._mode is AutoresetMode.SAME_STEP
        self._show(observation, info, self._everyone, with_mask=self._everyone if same_step else ~ended)
        for successor, shown in zip(records.successor, records.observation, strict=True):
            successor[...] = shown
        self._lengths += valid
        if ended.any():
            self._write_games(final_info(info) if same_step else info, ended)
        if same_step and ended.any():
            self._write_final_observations(info, ended)
            self._write_info({**final_info(info), **costs}, ended)
            valid = valid & ~ended
        self._write_info({**info, **costs}, valid)
        if self._spec.masked and ended.any():
            self._write_final_masks(final_info(info) if same_step else info, ended, can_ask=not same_step)
        if self._mode is AutoresetMode.NEXT_STEP:
            # These environments' next action is discarded, and a final observation's mask may allow none.
            self._resetting, records.mask[ended] = ended, True
        elif self._mode is AutoresetMode.DISABLED and ended.any():
            self._start(ended, options={"reset_mask": ended.copy()})

    def close(self) -> None:
        while self._to_close:
            close_env(self._to_close.pop())

    def first_step(self) -> tuple[Any, int]:
        """The observations after one step, and how many costs it gave."""
        if self._reset_leaks:
            self._settle()
        self._start(self._everyone)
        observation, *_, info, costs = self._step(self._mild_actions())
        parts = costs, info, final_info(info)
        return observation, max(read_numbers(part, COST_KEY, self._everyone)[1].shape[1] for part in parts)

    def _start(self, rows: np.ndarray, **arguments: Any) -> None:
        with self._guarded():
            observation, info = two_values(self._env.reset(**arguments))
        self._show(observation, info, rows, with_mask=rows)

    def _step(self, actions: Sequence[np.ndarray]) -> tuple[Any, Any, Any, Any, Info, Info]:
        """The five values of a step, then the cost of a six-value step as an info of its own."""
        space = self._spec.actions
        batch = space.join([leaf.accepted(part) for leaf, part in zip(space.leaves, actions, strict=True)])
        with self._guarded():
            returned = self._env.step(batch)
        five = five_values(returned)
        return *five, {COST_KEY: returned[2], f"_{COST_KEY}": self._everyone} if len(returned) == 6 else {}

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        mended = lossless_infos(self._base, self._numeric_keys) if self._standard else contextlib.nullcontext()
        with mended, self._streams:
            self._streams.choose(0)
            yield

    def _seed_generators(self, seeds: list[int | None]) -> None:
        with self._streams:
            self._streams.seed(
                0, next(seed for seed in seeds if seed is not None), *getattr(self._base, "envs", [self._env])
            )
        if self._spec.generators and isinstance(self._base, AsyncVectorEnv):
            self._base.set_attr("_surefoot_seed", [None if seed is None else SeededOnArrival(seed) for seed in seeds])

    def _settle(self) -> None:
        """Step until no sub-environment has just ended, so that no autoreset is pending."""
        for _ in range(_MOST_TRIES_TO_SETTLE):
            self._start(self._everyone)
            _, _, terminated, truncated, *_ = self._step(self._mild_actions())
            if not np.logical_or(terminated, truncated).any():
                return
        raise SurefootError(
            "With shared_memory=False in next-step mode, AsyncVectorEnv cannot reset episodes as short as these. "
            "Make it with shared_memory=True, or with another autoreset_mode."
        )

    def _mild_actions(self) -> list[np.ndarray]:
        rows = [mild_action(self._spec.actions, mask if self._spec.masked else None) for mask in self.records.mask]
        return [np.concatenate(column) for column in zip(*rows, strict=True)]

    def _show(self, observation: Any, info: Info, rows: np.ndarray, *, with_mask: np.ndarray) -> None:
        self._write(self.records.observation, observation, rows)
        if self._spec.masked and with_mask.any():
            if self._ask_masks and find_mask(observation, info) is None:
                info = {MASK_KEY: self._ask_masks()}
            self.records.mask[with_mask] = read_masks(observation, info, self._spec.actions, with_mask)

    def _write(self, columns: list[np.ndarray], observation: Any, rows: np.ndarray) -> None:
        space, at = self._spec.observations, ... if rows is self._everyone else rows
        for leaf, column, part in zip(space.leaves, columns, space.split(observation), strict=True):
            if np.shape(part) != column.shape and not np.size(part) == column.size == len(column):
                raise SurefootError(
                    f"The vector environment's {leaf.name('observation')} has shape {np.shape(part)}, but "
                    f"{len(column)} environments of its single space, {leaf}, make {column.shape}. Make them agree."
                )
            column[at] = np.reshape(part, column.shape)[at]

    def _write_final_observations(self, info: Info, ended: np.ndarray) -> None:
        final = info.get("final_obs", info.get("final_observation"))
        if final is None:
            raise SurefootError(
                "The vector environment is in same-step mode, but an episode ended with no info['final_obs']. Put the "
                "final observations there, or correct metadata['autoreset_mode']."
            )
        if not isinstance(final, list) and getattr(final, "dtype", None) != np.dtype(object):
            self._write(self.records.successor, final, ended)
            return
        for row in np.flatnonzero(ended):
            for column, part in zip(self.records.successor, self._spec.observations.split(final[row]), strict=True):
                column[row] = part

    def _write_final_masks(self, info: Info, rows: np.ndarray, *, can_ask: bool) -> None:
        """An environment owes no mask once its episode is over, so one that cannot be read is left unknown."""
        records = self.records
        records.final_mask[rows], observation = False, self._spec.observations.join(records.successor)
        with contextlib.suppress(Exception):
            if can_ask and self._ask_masks and find_mask(observation, info) is None:
                info = {MASK_KEY: self._ask_masks()}
            records.final_mask[rows] = read_masks(observation, info, self._spec.actions, rows)

    def _write_info(self, info: Info, rows: np.ndarray) -> None:
        for column, name, must_be_a_number in self._spec.info_columns:
            if name in info and not must_be_a_number:
                for row, value in read_entries(info, name, rows).items():
                    self.records.extras[row, column] = number_or_nan(value)
            elif name in info:
                found, values = read_numbers(info, name, rows)
                if values.shape[1] > 1:
                    raise SurefootError(f"A step's info[{name!r}] must be one number, but it is {values[0]!r}.")
                self.records.extras[found, column] = values.ravel()
        if self._spec.num_costs and rows.any():
            found, costs = read_numbers(info, COST_KEY, rows)
            count = costs.shape[1] if found[rows].all() else None
            if count != self._spec.num_costs:
                raise wrong_costs(self._spec, count)
            self.records.costs[rows] = costs

    def _write_games(self, info: Info, ended: np.ndarray) -> None:
        reports = read_entries(info, REPORT_KEY, ended) if self._reads_reports else {}
        for row in np.flatnonzero(ended):
            ending = {"truncated": self.records.truncated[row], "length": self._lengths[row]}
            self.records.game[row] = self._scorekeepers[row].game(report_in({REPORT_KEY: reports.get(row)}), **ending)
        self._lengths[ended] = 0

    def _one_each(self, values: Any, name: str, dtype: type) -> np.ndarray:
        try:
            return np.asarray(values, dtype).reshape(self._everyone.shape)
        except (TypeError, ValueError):
            raise SurefootError(
                f"A vector environment's {name} must hold one value per environment ({len(self._everyone)}), but "
                f"it is {values!r}."
            ) from None


def mask_method(env: Any, actions: Space) -> Callable[[], Any] | None:
    """A function that returns a batch of masks from `action_masks()`, as in sb3-contrib's MaskablePPO; or None."""
    base = getattr(env, "unwrapped", env)
    if not mask_size(actions):
        return None
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(base.call("has_wrapper_attr", MASK_METHOD)):
        return lambda: np.stack([flatten_mask(mask, actions) for mask in base.call(MASK_METHOD)])
    return next(filter(callable, (getattr(layer, MASK_METHOD, None) for layer in layers(env))), None)


def autoreset_mode(env: Any) -> AutoresetMode:
    base, metadata = getattr(env, "unwrapped", env), getattr(env, "metadata", None)
    if isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        # Their metadata may be the sub-environments' own dict, where the last one made has overwritten the mode.
        return base.autoreset_mode
    stated = metadata.get("autoreset_mode") if isinstance(metadata, Mapping) else None
    try:
        return AutoresetMode(getattr(stated, "value", stated))
    except ValueError:
        problem = "does not say when it resets" if stated is None else f"has the unknown autoreset mode {stated!r}"
        raise SurefootError(
            f"The vector environment {type(env).__name__} {problem}. State the mode, as in env.metadata = "
            '{**env.metadata, "autoreset_mode": "NextStep"}: "NextStep" if one resets on the call after its episode '
            'ends, "SameStep" if on the same call, or "Disabled" if only when it is told to.'
        ) from None
