"""The result of an evaluation."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from surefoot.experience.verdict import Finding


@dataclasses.dataclass(frozen=True, eq=False)
class Score:
    """The results of each episode of an evaluation. Returns and costs are undiscounted sums."""

    returns: np.ndarray
    lengths: np.ndarray
    costs: np.ndarray
    """Shaped (episode, cost). It has no columns where the environment has no cost."""
    successes: np.ndarray
    """`info["is_success"]` at each episode's last step, or NaN."""
    cut: int = 0
    """How many episodes the evaluation stopped before they had ended."""
    agent_returns: dict[str | int, np.ndarray] = dataclasses.field(default_factory=dict)
    """In a team, each agent's own returns. `returns` then has the team's score."""
    episode_returns: np.ndarray | None = None
    """In a task family, shaped (trial, episode). Each entry above is then a trial's, but costs are per episode."""
    unit: str = "episode"
    """What an entry is the score of: an "episode", a "trial", an adapted "task", or a graph's "question"."""
    seeds: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    """The seed that each episode's environment was reset with."""
    action_seeds: np.ndarray | None = None
    """The seed that each episode's actions were sampled with, or None if they were greedy."""
    verdict: "Finding | None" = None
    """Given a cost limit, whether it is met. Deciding that may have taken more episodes than these."""
    baseline: "Score | None" = None
    """The score of a baseline on the same episodes, if one was given."""

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def mean_costs(self) -> np.ndarray:
        return self.costs.mean(axis=0)

    @property
    def success_rate(self) -> float | None:
        """The fraction of episodes that ended in success, or None if none reported `is_success`."""
        return None if np.isnan(self.successes).all() else float(np.nan_to_num(self.successes).mean())

    def clearly_beats(self, other: "Score") -> bool:
        """Whether the mean return is above `other`'s by more than two standard errors."""
        error = np.sqrt(self.returns.var() / self.episodes + other.returns.var() / other.episodes)
        return bool(self.mean_return - other.mean_return > 2 * error)

    def followed_by(self, later: "Score") -> "Score":
        names = [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]
        joined: dict[str, Any] = {name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in names}
        agents = {agent: np.append(own, later.agent_returns[agent]) for agent, own in self.agent_returns.items()}
        return dataclasses.replace(self, cut=self.cut + later.cut, agent_returns=agents, **joined)

    def to_json(self) -> dict[str, Any]:
        return {
            "mean_return": self.mean_return,
            "mean_costs": self.mean_costs.tolist(),
            "success_rate": self.success_rate,
            "episodes": self.episodes,
            "mean_length": float(self.lengths.mean()),
        }

    def __repr__(self) -> str:
        return f"<Score: return {self.mean_return:.6g} ± {self.returns.std():.3g} over {self.episodes} {self.unit}s>"


def per_cost(name: str, count: int) -> list[str]:
    """Column names for a value that each cost has: `name` for a lone cost, and otherwise `name_0`, `name_1`, ..."""
    return [name] if count == 1 else [f"{name}_{i}" for i in range(count)]
