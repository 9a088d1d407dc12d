"""Single Gymnasium environments, stepped one after another in this process."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surefoot.envs.masks import find_mask, flatten_mask
from surefoot.envs.python.contract import check_shapes, close_env, five_values, missing_mask, read_costs, two_values
from surefoot.envs.python.conventions import as_one
from surefoot.envs.python.games import Scorekeeper, report_in
from surefoot.envs.python.randomness import Streams
from surefoot.envs.simulator import COST_KEY, EnvSpec, Records, Simulator, number_or_nan, one_number
from surefoot.envs.team import OUTCOMES_KEY
from surefoot.errors import SurefootError


class SerialSimulator(Simulator):
    """Resets each environment itself when its episode ends, so the final observation and info are never lost."""

    def __init__(self, envs: Sequence[Any], spec: EnvSpec, *, exact: bool = False, owned: bool = True) -> None:
        self.records = Records(spec, len(envs), exact=exact)
        self._envs, self._spec, self._to_close = list(map(as_one, envs)), spec, list(envs) if owned else []
        self._streams = Streams(spec.generators, len(envs))
        self._scorekeepers = [Scorekeeper(env, has_lives=spec.has_lives) for env in envs]
        self._columns = spec.info_columns
        self._info_keys = {name for _, name, _ in self._columns}

    def reset(self, seeds: Sequence[int | None]) -> None:
        with self._streams:
            for row, seed in enumerate(seeds):
                if seed is not None:
                    self._streams.seed(row, int(seed), self._envs[row])
                    self._start(row, int(seed))

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        with self._streams:
            self._step(actions, active)

    def close(self) -> None:
        while self._to_close:
            close_env(self._to_close.pop())

    def _step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        # This loop is most of the cost of a fast environment, so it writes columns once and looks little up.
        records, spec, envs = self.records, self._spec, self._envs
        each_action, count = spec.actions.rows(actions), len(envs)
        lone = records.successor[0] if spec.observations.nesting is None else None
        always, extras = spec.num_costs or spec.agents, self._info_keys
        choose = spec.generators and self._streams.choose
        rewards, terminations, truncations, ended = [0.0] * count, [False] * count, [False] * count, []
        records.extras.fill(np.nan)
        rows = active.nonzero()[0].tolist()
        for row in rows:
            if choose:
                choose(row)
            returned = envs[row].step(each_action[row])
            try:
                observation, rewards[row], terminated, truncated, info = (
                    returned if len(returned) == 5 else five_values(returned)
                )
                if lone is None:
                    self._write(records.successor, row, observation)
                else:
                    lone[row] = observation
                if terminated or truncated:
                    terminations[row], truncations[row] = bool(terminated), bool(truncated)
                    ended.append((row, report_in(info)))
                    self._write_final(row, observation, info)
                elif spec.masked:
                    self._write_mask(row, observation, info)
                if always or (info and not info.keys().isdisjoint(extras)):
                    self._write_info(row, info)
            except (TypeError, ValueError, OverflowError) as error:
                raise SurefootError(
                    f"A step returned something that does not fit the environment's spaces ({error}). It must return "
                    f"an observation in {spec.observations}, a number, two flags and a dict."
                ) from None
        try:
            records.reward[:] = rewards
        except (TypeError, ValueError):
            records.reward[:] = [one_number(reward, "reward") for reward in rewards]
        records.terminated[:], records.truncated[:], records.valid[:] = terminations, truncations, active
        for shown, successor in zip(records.observation, records.successor, strict=True):
            if len(rows) == count:
                shown[...] = successor
            else:
                shown[rows] = successor[rows]
        for row, report in ended:
            scorekeeper = self._scorekeepers[row]
            steps_before = scorekeeper.recorded_steps
            self._streams.choose(row)
            self._start(row, None)
            records.game[row] = scorekeeper.game(report, truncated=truncations[row], steps_before=steps_before)
        if spec.state_size or (spec.tasks and spec.tasks.belief_size):
            for row in rows:
                self._write_hints(row)

    def _start(self, row: int, seed: int | None) -> None:
        observation, info = two_values(self._envs[row].reset(seed=seed))
        check_shapes(self._spec, observation)
        self._write(self.records.observation, row, observation)
        if self._spec.masked:
            self._write_mask(row, observation, info)
        if self._spec.hint_size:
            self._write_hints(row)

    def _write_final(self, row: int, observation: Any, info: Mapping[str, Any]) -> None:
        """What a critic needs to bootstrap from an episode's last observation. An environment need not give it."""
        records = self.records
        if self._spec.masked:
            records.final_mask[row] = False
            with contextlib.suppress(SurefootError):
                records.final_mask[row] = flatten_mask(find_mask(observation, info), self._spec.actions)
        if records.final_hints.size:
            records.final_hints[row] = records.hints[row]
            with contextlib.suppress(Exception):
                records.final_hints[row] = self._envs[row].hints()

    def _write_hints(self, row: int) -> None:
        spec, hints = self._spec, self._envs[row].hints()
        if hints.size != spec.hint_size:
            own = "state() must" if spec.agents else "get_state must"
            methods = "describe_task and update_belief must each" if spec.tasks else own
            remedy = " Pad it for absent agents, or set central_critic=False." if spec.agents else ""
            raise SurefootError(f"{methods} give an array of the same size every time.{remedy}")
        self.records.hints[row] = hints

    def _write(self, columns: list[np.ndarray], row: int, observation: Any) -> None:
        for column, part in zip(columns, self._spec.observations.split(observation), strict=True):
            column[row] = part

    def _write_mask(self, row: int, observation: Any, info: Mapping[str, Any]) -> None:
        mask = find_mask(observation, info)
        if mask is None:
            raise missing_mask()
        flags = self.records.mask
        is_flat = type(mask) is np.ndarray and mask.shape == flags.shape[1:] and mask.dtype.kind in "biuf"
        flags[row] = mask if is_flat else flatten_mask(mask, self._spec.actions)

    def _write_info(self, row: int, info: Mapping[str, Any]) -> None:
        for column, name, must_be_a_number in self._columns:
            if (value := info.get(name)) is not None:
                number = one_number(value, f"info[{name!r}]") if must_be_a_number else number_or_nan(value)
                self.records.extras[row, column] = number
        if self._spec.agents:
            self.records.agents[row] = info[OUTCOMES_KEY]
        if self._spec.num_costs:
            self.records.costs[row] = read_costs(info.get(COST_KEY), self._spec)
