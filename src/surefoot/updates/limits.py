"""Cost limits, and how far below them training aims."""

import dataclasses

import jax.numpy as jnp

from surefoot.errors import SettingError
from surefoot.experience.episode_cost import EpisodeCost
from surefoot.experience.score import per_cost
from surefoot.experience.verdict import FEWEST_EPISODES, LEAST_STEPS, MOST_EPISODES, as_limits
from surefoot.maths.confidence import EVIDENCE
from surefoot.maths.constrained import MOST_CONSTRAINTS, PerCost
from surefoot.maths.descent import Values

_MOST_HEADROOM = 0.5


@dataclasses.dataclass(frozen=True)
class Limits:
    """The cost-limit settings of these names. Without a `cost_limit`, `costs` is empty."""

    cost_limit: float | tuple[float, ...] | None = None
    headroom: float | None = None
    verdict_episodes: int | None = None

    def check(self) -> None:
        if self.cost_limit is not None and not 1 <= len(self.costs) <= MOST_CONSTRAINTS:
            raise SettingError(
                f"cost_limit takes 1 to {MOST_CONSTRAINTS} limits, but it has {len(self.costs)}.", "cost_limit"
            )

    @property
    def costs(self) -> tuple[float, ...]:
        return as_limits(self.cost_limit)

    @property
    def by_column(self) -> dict[str, float]:
        return dict(zip(per_cost("episode_cost", len(self.costs)), self.costs, strict=True))

    def aims(self, episode_cost: EpisodeCost) -> PerCost:
        """The episode costs that training aims at. They are below the limits, since a verdict needs some margin."""
        limits, recent = jnp.array(self.costs, float), episode_cost.recent
        if self.headroom is not None:
            return limits - self.headroom * jnp.abs(limits)
        affordable = jnp.clip(
            jnp.maximum(episode_cost.steps, LEAST_STEPS) / episode_cost.length, FEWEST_EPISODES, MOST_EPISODES
        )
        # The width of the verdict's interval once it has spent half of its episodes, as Bernstein's inequality has it.
        rate = EVIDENCE / ((self.verdict_episodes or affordable) / 2)
        width = jnp.sqrt(2 * recent.variance * rate) + rate * (
            jnp.maximum(episode_cost.extent.highest, limits) - limits
        )
        noise = jnp.sqrt(recent.variance / jnp.maximum(recent.batch_episodes, 1))
        return limits - jnp.minimum(width + noise, _MOST_HEADROOM * jnp.maximum(limits - episode_cost.floor, 0))


def by_cost(**columns: PerCost) -> Values:
    """Values to log, with a column for each cost."""
    return {
        name: values[i] for column, values in columns.items() for i, name in enumerate(per_cost(column, len(values)))
    }
