"""What MAML and variBAD share: a family of tasks, whole episodes, and the actor's architecture."""

from typing import Annotated, ClassVar

import jax
from jaxtyping import Array, Int, PRNGKeyArray

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm
from surefoot.envs.envs import Envs
from surefoot.envs.family import FIRST_HELD_OUT
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SettingError
from surefoot.settings import About

Tasks = Annotated[int, About("Tasks sampled per update.", at_least=1, at_most=10_000)]
PYTHON_ENVS = 20


class AbstractMeta(Algorithm):
    """An algorithm that draws new tasks for each update, and plays whole episodes of them."""

    for_tasks: ClassVar[bool] = True

    episode_steps: Annotated[
        int | None,
        About("The most steps in an episode. None is the time limit, or else measured.", at_least=1, at_most=2**20),
    ] = None
    hidden_sizes: words.HiddenSizes = (64, 64)
    activation: words.HiddenActivation = "tanh"
    encoder: words.Encoder = None
    actor_network: words.ActorNetwork = None
    initial_std: words.InitialStd = 1.0
    normalise_observations: words.NormaliseObservations = True

    @property
    def needs_episode_room(self) -> bool:
        return self.episode_steps is None

    def prepare(self, envs: Envs) -> None:
        episode_room(self.episode_steps, envs.spec)


def episode_room(episode_steps: int | None, spec: EnvSpec) -> int:
    if not (steps := episode_steps or spec.max_episode_steps or spec.episode_room):
        raise SettingError(
            "Whole episodes are kept, and this environment does not say how long they can be; nor did one end in "
            "random play. Set episode_steps, or give the environment a max_episode_steps.",
            "episode_steps",
        )
    return steps


def draw_tasks(key: PRNGKeyArray, *shape: int) -> Int[Array, "*shape"]:
    """The indices of newly sampled training tasks."""
    return jax.random.randint(key, shape, 0, FIRST_HELD_OUT, "int32")
