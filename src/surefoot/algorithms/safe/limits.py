"""What it means for an algorithm of any family to have cost limits: what it aims at, and how it is judged."""

from typing import Annotated

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Scalar

from surefoot import trees
from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm, Evaluate, Judgement
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.experience.rollout import Rollout
from surefoot.experience.score import per_cost
from surefoot.experience.verdict import Finding, Verdict
from surefoot.maths.average import Average
from surefoot.maths.constrained import MOST_CONSTRAINTS, PerCost
from surefoot.maths.descent import Values
from surefoot.networks.policy import Policy
from surefoot.settings import About


class Spending(eqx.Module):
    """The mean cost J_c and length T̄ of the last episodes to finish, undiscounted and in the environment's units."""

    cost: PerCost
    length: Scalar
    known: Bool[Array, ""]
    """Until an episode has finished, the numbers are those of the episodes so far."""

    @staticmethod
    def unknown(count: int) -> "Spending":
        return Spending(jnp.zeros(count), jnp.ones(()), jnp.array(False))

    def after(self, rollout: Rollout) -> "Spending":
        episode, finished = rollout.transition.episode, Average(rollout.transition.finished, rollout.axis_name)
        under_way = Average(jnp.ones_like(rollout.first[-1]), rollout.axis_name)
        fresh = Spending(finished(episode.costs), finished(episode.length), jnp.array(True))
        so_far = Spending(under_way(episode.costs[-1]), jnp.maximum(under_way(episode.length[-1]), 1), jnp.array(False))
        return trees.select(finished.count > 0, fresh, trees.select(self.known, self, so_far))


class AbstractLimited(Algorithm):
    """An algorithm that may be given cost limits."""

    cost_limit: words.CostLimit | None = None
    headroom: Annotated[
        float,
        About("Training aims this share below each limit, since it hovers around its aim.", at_least=0, below=1),
    ] = 0.2
    verdict_episodes: Annotated[
        int,
        About(
            "Fresh episodes, in each mode, for the verdict at the end. With eval_episodes=0 there is no verdict.",
            at_least=2,
            at_most=1_000_000,
        ),
    ] = 32

    @property
    def cost_limits(self) -> tuple[float, ...]:
        if self.cost_limit is None:
            return ()
        return self.cost_limit if isinstance(self.cost_limit, tuple) else (self.cost_limit,)

    @property
    def aims(self) -> PerCost:
        return jnp.array([limit - self.headroom * abs(limit) for limit in self.cost_limits], float)

    def __check_init__(self) -> None:
        if self.cost_limit is not None and not 1 <= len(self.cost_limits) <= MOST_CONSTRAINTS:
            raise SettingError(
                f"cost_limit takes 1 to {MOST_CONSTRAINTS} limits, but it has {len(self.cost_limits)}.", "cost_limit"
            )

    def limits(self) -> dict[str, float]:
        return dict(zip(per_cost("episode_cost", len(self.cost_limits)), self.cost_limits, strict=True))

    def judge(self, policy: Policy, evaluate: Evaluate, *, final: bool) -> Judgement:
        if not self.cost_limits:
            return super().judge(policy, evaluate, final=final)

        def finding(deterministic: bool) -> Finding:
            in_mode = Policy(policy.model, deterministic=deterministic)
            score = evaluate(in_mode, self.verdict_episodes, stream="verdict") if final else evaluate(in_mode)
            return Finding(score, self.cost_limits)

        verdict = Verdict(sampling=finding(False), greedy=finding(True))
        score = verdict.finding.score
        merit = score.mean_return if verdict.status == "met" else None
        return Judgement(Policy(policy.model, deterministic=verdict.deterministic), score, merit, verdict)

    def check_costs(self, spec: EnvSpec) -> None:
        if spec.num_costs == 0:
            raise SettingError(
                f"{type(self).__name__} limits a cost, but the environment's first step reported none. Put "
                'info["cost"] in every step (zeros too), return six values with the cost third, or pass a function as '
                "cost.",
                "cost_limit",
            )
        if spec.num_costs != len(self.cost_limits):
            raise SettingError(
                f"The environment has {spec.num_costs} cost(s), but cost_limit has {len(self.cost_limits)} limit(s). "
                "Give one limit for each cost.",
                "cost_limit",
            )


def by_cost(**columns: PerCost) -> Values:
    """Values to log, with a column for each cost."""
    return {
        name: values[i] for column, values in columns.items() for i, name in enumerate(per_cost(column, len(values)))
    }
