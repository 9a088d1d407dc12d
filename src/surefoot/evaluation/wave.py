"""Keeping the score of episodes that are played side by side."""

from typing import Any

import numpy as np

from surefoot.envs.compiled_simulator import Paid
from surefoot.envs.faults import fault_codes, fault_error
from surefoot.envs.simulator import EnvSpec, Records
from surefoot.experience.score import Score


class Wave:
    """Episodes or trials that run in parallel, one in each of a simulator's first environments."""

    def __init__(self, episodes: range, size: int, spec: EnvSpec, cap: int) -> None:
        self.episodes, self._spec, self._cap, self.cut = episodes, spec, cap, 0
        self.playing = np.arange(size) < len(episodes)
        self._in_trial = spec.tasks.trial_episodes if spec.tasks else 1
        self._finished, self._elapsed, self._lives = np.zeros((3, size), int)
        self._earned = np.zeros(size)

    @property
    def at_cap(self) -> np.ndarray:
        """Whether this step is the last that each environment's episode may take. A truncated trial ends there too."""
        return self._elapsed + 1 == self._cap

    @property
    def steps_before_cap(self) -> int:
        return int(self._cap - 1 - self._elapsed[self.playing].max())

    def pass_over(self, paid: Paid, score: Score) -> int:
        """Add steps that ended no episode to the score, and return how many they were."""
        envs, steps = np.flatnonzero(self.playing), len(paid.reward)
        total = Paid(*(part[:, envs].sum(axis=0) for part in paid))
        self._add(score, envs, total, steps)
        self._earned[envs] += total.reward
        self._elapsed[envs] += steps
        return steps

    def check(self, step: int, **seen: Any) -> None:
        """Raise the first fault in what was `seen` of the episodes under way."""
        codes = np.where(self.playing, fault_codes(self._spec, np, **seen), 0)
        if codes.any():
            env = np.flatnonzero(codes)[0]
            raise fault_error(self._spec, codes[env], f"evaluation episode {self.episodes[env]} at its step {step}")

    def count(self, records: Records, score: Score) -> None:
        """Add a step to the score, and note which episodes it ended."""
        envs, ended = np.flatnonzero(self.playing), records.terminated | records.truncated
        own = np.stack([self._earned + records.reward, self._elapsed + 1], axis=1)
        # An environment's own reported return takes precedence, and says when a game of several lives is over.
        over = ended & (records.game[:, 1] != 0)
        corrections = np.where(over[:, None] & ~np.isnan(records.game), records.game - own, 0)
        paid = (part[envs] for part in (records.reward + corrections[:, 0], records.costs, records.agents[:, 0]))
        self._add(score, envs, Paid(*paid), 1 + corrections[envs, 1].astype(int))
        score.successes[self.episodes.start + envs] = records.extras[envs, 0]
        cut = self.playing & self.at_cap & ~over
        self._finished, self._lives = self._finished + over, self._lives + (ended | cut)
        self._earned, self._elapsed = np.where(over, 0, own[:, 0]), np.where(over, 0, self._elapsed + 1)
        done = self.playing & (cut | (self._finished == self._in_trial))
        self.playing &= ~done
        self.cut += int(cut.sum())
        # A cost is a mean over the episodes that were played.
        score.costs[self.episodes.start + np.flatnonzero(done)] /= self._lives[done, None]

    def _add(self, score: Score, envs: np.ndarray, paid: Paid, steps: Any) -> None:
        episodes = self.episodes.start + envs
        score.returns[episodes] += paid.reward
        score.costs[episodes] += paid.costs
        score.lengths[episodes] += steps
        if score.episode_returns is not None:
            score.episode_returns[episodes, self._finished[envs]] += paid.reward
        for slot, returns in enumerate(score.agent_returns.values()):
            returns[episodes] += paid.agent_rewards[:, slot]


def blank_score(episodes: int, spec: EnvSpec) -> Score:
    blanks = np.zeros(episodes), np.zeros(episodes, int), np.zeros((episodes, spec.num_costs)), np.zeros(episodes)
    if spec.tasks:
        return Score(*blanks, episode_returns=np.zeros((episodes, spec.tasks.trial_episodes)), unit="trial")
    return Score(*blanks, agent_returns={agent: np.zeros(episodes) for agent in spec.agents})
