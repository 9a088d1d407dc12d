"""What an algorithm of any family aims at, if it has cost limits."""

from typing import Annotated

import jax.numpy as jnp

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Limits
from surefoot.errors import SettingError
from surefoot.experience.score import per_cost
from surefoot.experience.spending import Spending
from surefoot.experience.verdict import FEWEST_EPISODES, LEAST_STEPS, MOST_EPISODES, as_limits
from surefoot.maths.confidence import EVIDENCE
from surefoot.maths.constrained import MOST_CONSTRAINTS, PerCost
from surefoot.maths.descent import Values
from surefoot.settings import About

_MOST_HEADROOM = 0.5


class AbstractLimited(Algorithm):
    """An algorithm that may be given cost limits."""

    cost_limit: words.CostLimit | None = None
    headroom: Annotated[
        float | None,
        About(
            "Training aims this share below each limit. None is as much as the costs' noise and the verdict need.",
            at_least=0,
            below=1,
        ),
    ] = None
    verdict_episodes: words.VerdictEpisodes = None

    def __check_init__(self) -> None:
        if self.cost_limit is not None and not 1 <= len(self.limits.costs) <= MOST_CONSTRAINTS:
            raise SettingError(
                f"cost_limit takes 1 to {MOST_CONSTRAINTS} limits, but it has {len(self.limits.costs)}.", "cost_limit"
            )

    @property
    def limits(self) -> Limits:
        return Limits(as_limits(self.cost_limit), self.verdict_episodes)

    def aims(self, spending: Spending) -> PerCost:
        """Training hovers around its aim, and a verdict can pass only a mean that is some way under the limit."""
        limits, recent = jnp.array(self.limits.costs, float), spending.recent
        if self.headroom is not None:
            return limits - self.headroom * jnp.abs(limits)
        affordable = jnp.clip(
            jnp.maximum(spending.steps, LEAST_STEPS) / spending.length, FEWEST_EPISODES, MOST_EPISODES
        )
        # The width of the verdict's interval once it has spent half of its episodes, as Bernstein's inequality has it.
        rate = EVIDENCE / ((self.verdict_episodes or affordable) / 2)
        width = jnp.sqrt(2 * recent.variance * rate) + rate * (jnp.maximum(spending.extent.highest, limits) - limits)
        noise = jnp.sqrt(recent.variance / jnp.maximum(recent.batch_episodes, 1))
        return limits - jnp.minimum(width + noise, _MOST_HEADROOM * jnp.maximum(limits - spending.floor, 0))


def by_cost(**columns: PerCost) -> Values:
    """Values to log, with a column for each cost."""
    return {
        name: values[i] for column, values in columns.items() for i, name in enumerate(per_cost(column, len(values)))
    }
