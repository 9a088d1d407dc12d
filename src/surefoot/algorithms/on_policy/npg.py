"""Natural policy gradient."""

from typing import Annotated, final

from jaxtyping import PRNGKeyArray, PyTree

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.assisted.base import AbstractAssisted, Lesson
from surefoot.algorithms.on_policy.base import room_to_finish
from surefoot.algorithms.on_policy.natural import AbstractNatural
from surefoot.algorithms.on_policy.step_rules import NaturalGradient, StepRule
from surefoot.envs.envs import Envs
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.maths.descent import Values
from surefoot.networks.actor import Actor
from surefoot.settings import About


@final
class NPG(AbstractNatural, AbstractAssisted):
    """Natural policy gradient: a step along H⁻¹g, with no line search.

    Kakade (2001); the KL-normalised step of Rajeswaran et al. (2017).
    """

    gamma: words.Gamma = 0.995
    gae_lambda: words.GaeLambda = 0.97
    batch_steps: words.BatchSteps = 4096
    learning_rate: Annotated[float | None, About("A fixed multiple of H⁻¹g, in place of max_kl.", above=0)] = None
    episodic: Annotated[
        bool, About("Update after one episode of each copy, from its returns. Replaces batch_steps and gae_lambda.")
    ] = False

    def __check_init__(self) -> None:
        if self.episodic and (self.warmup_steps or self.normaliser_steps):
            raise SettingError(
                "warmup_steps and normaliser_steps are counted in batches of batch_steps, which episodic=True "
                "replaces. Leave them out, or use whole_episodes=True in its place.",
                "episodic",
            )

    @property
    def rule(self) -> StepRule:
        return NaturalGradient(learning_rate=self.learning_rate)

    @property
    def advantage_lambda(self) -> float:
        return 1.0 if self.episodic else super().advantage_lambda

    @property
    def centres_advantages(self) -> bool:
        return not self.episodic

    def ascend(
        self, actor: Actor, optimiser: PyTree, lesson: Lesson, key: PRNGKeyArray
    ) -> tuple[Actor, PyTree, Values]:
        advantage = lesson.samples.arrange(lesson.reading.found.advantage)
        return self.step_along(lesson.gradient, actor, optimiser, lesson.samples, advantage, lesson.decay, key)

    def default_num_envs(self, spec: EnvSpec) -> int:
        return 1 if self.episodic else super().default_num_envs(spec)

    def rollout_steps(self, envs: Envs) -> tuple[int, int]:
        return (1, room_to_finish(envs)) if self.episodic else super().rollout_steps(envs)
