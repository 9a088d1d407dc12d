"""The settings of a run that are not the algorithm's."""

from typing import Annotated, Any, final

import equinox as eqx

from surefoot.algorithms.assisted.settings import DiagnosticSamples, DiagnosticTime
from surefoot.algorithms.vocabulary import CostLimit, VerdictEpisodes
from surefoot.errors import SettingError
from surefoot.settings import About, Only, Settings

_MOST_STEPS = 10**12

Episodes = Annotated[int, About("Episodes to play.", at_least=1, at_most=1_000_000)]
Seed = Annotated[int, About("The random seed.", at_least=0, below=2**32)]
Workers = Annotated[
    int | None, About("Python environment workers; 0 starts none. None chooses by timing.", at_least=0, at_most=4096)
]
EnvKwargs = Annotated[dict[str, Any], About("Arguments for the environment.")]
EnvPython = Annotated[str | None, About("Another Python interpreter, for the environment's workers.")]
Cost = Annotated[Any, About("A function (observation, action, next_observation, info) that gives the cost.", code=True)]
Columns = Annotated[
    dict[str, Any],
    About("Which columns of a CSV log are which, as in observation=level,flow action=valve reward=gain."),
]
EpisodeCap = Annotated[
    int | None,
    About("Truncate evaluation episodes here. None is 10,000, unless the environment states a limit.", at_least=1),
]


@final
class RunOptions(Settings):
    """How long to train, on how many environments, and what to record."""

    steps: Annotated[
        int,
        About(
            "Total environment steps, or for BC and IQL gradient steps, in whole updates.",
            at_least=1,
            at_most=_MOST_STEPS,
        ),
    ] = 100_000
    seed: Seed = 0
    horizon: Annotated[
        int | None, About("Steps over which schedules decay to 0. None means steps.", at_least=1, at_most=_MOST_STEPS)
    ] = None
    num_envs: Annotated[int | None, About("The number of parallel environments.", at_least=1, at_most=65_536)] = None
    workers: Workers = None
    devices: Annotated[
        int | None, About("Split each on-policy or safe update over this many devices.", at_least=1, at_most=4096)
    ] = None
    env_kwargs: EnvKwargs = eqx.field(default_factory=dict)
    env_python: EnvPython = None
    cost: Cost = None
    columns: Columns = eqx.field(default_factory=dict)
    imitation_steps: Annotated[
        int | None,
        About(
            "Steps for imitating a controller, before the run's own. None suits the time limit.",
            at_least=10,
            at_most=10**7,
        ),
    ] = None
    eval_every: Annotated[int | None, About("Steps between evaluations during training.", at_least=1)] = None
    eval_episodes: Annotated[
        int, About("Episodes in each evaluation. 0 skips the one at the end.", at_least=0, at_most=1_000_000)
    ] = 10
    eval_env_kwargs: Annotated[dict[str, Any], About("Arguments for the evaluation environment.")] = eqx.field(
        default_factory=dict
    )
    eval_max_steps: EpisodeCap = None
    log_info: Annotated[tuple[str, ...], About("Keys of info whose means are logged.")] = ()
    keep_every: Annotated[int | None, About("Steps between numbered policy snapshots.", at_least=1)] = None
    checkpoint_seconds: Annotated[float, About("Seconds between checkpoints.", at_least=0)] = 30.0


@final
class RayOptions(Settings):
    """Whether a run uses Ray. No file holds these, since joining a cluster means trusting it."""

    ray: Annotated[str | None, About("Use Ray: local starts it here, and HOST:PORT or auto joins a cluster.")] = None
    collectors: Annotated[
        int | None, About("With Ray, actors that feed an off-policy replay buffer.", at_least=1, at_most=4096)
    ] = None

    def __check_init__(self) -> None:
        if self.collectors and self.ray is None:
            raise SettingError("collectors are Ray's actors. Add ray='local' (--ray local), or an address.", "ray")


class AbstractPlayOptions(Settings):
    """The options of whatever plays a trained policy."""

    seed: Seed = 0
    workers: Workers = None
    env_kwargs: EnvKwargs = eqx.field(default_factory=dict)
    env_python: EnvPython = None


@final
class EvalOptions(AbstractPlayOptions):
    """How to evaluate a policy."""

    episodes: Episodes = 10
    deterministic: Annotated[bool | None, About("Act greedily, or sample. None is the policy's own mode.")] = None
    max_steps: EpisodeCap = None
    cost: Cost = None
    cost_limit: CostLimit | None = None
    verdict_episodes: VerdictEpisodes = None
    episode_seed: Annotated[
        int | None, About("Play only the episode with this seed, as a verdict names it.", at_least=0, below=2**63)
    ] = None
    action_seed: Annotated[
        int | None,
        About("The seed of a stochastic policy's actions.", at_least=0, below=2**32),
        Only("with an episode_seed", lambda options: options.episode_seed is not None),
    ] = None

    def __check_init__(self) -> None:
        if self.episode_seed is not None and self.cost_limit is not None:
            raise SettingError("One episode cannot show that a cost_limit is kept. Leave it out.", "episode_seed")


@final
class DataEvalOptions(Settings):
    """How to judge a policy from logs."""

    columns: Columns = eqx.field(default_factory=dict)
    gamma: Annotated[float, About("The discount factor of the values.", at_least=0, at_most=0.999)] = 0.99
    steps: Annotated[int, About("Gradient steps for each Q-function.", at_least=1, at_most=10**7)] = 20_000
    seed: Seed = 0


@final
class AdaptOptions(AbstractPlayOptions):
    """How to adapt a policy."""

    updates: Annotated[int, About("Batches of episodes to learn from, in each task.", at_least=0, at_most=10_000)] = 3
    tasks: Annotated[int, About("Held-out tasks to draw.", at_least=1, at_most=10_000)] = 40
    episodes: Annotated[
        int | None, About("Episodes in a batch. None is as in training.", at_least=1, at_most=10_000)
    ] = None
    episode_steps: Annotated[
        int | None, About("Truncate episodes at this step. None is as in training.", at_least=1, at_most=2**20)
    ] = None
    learning_rate: Annotated[float | None, About("The inner learning rate. None is as in training.", at_least=0)] = None


@final
class DiagnoseOptions(AbstractPlayOptions):
    """How to measure the noise of a policy's gradient."""

    episodes: Annotated[int, About("Episodes on which estimators are compared.", at_least=2, at_most=10**6)] = 200
    reference_episodes: Annotated[int, About("Episodes for the reference gradient.", at_least=1, at_most=10**7)] = 2000
    simulator: Annotated[
        Any | None, About("As in training. None is the run's learned one, or else the environment.")
    ] = None
    simulator_kwargs: Annotated[dict[str, Any], About("Arguments for the simulator.")] = eqx.field(default_factory=dict)
    perturbation: Annotated[float, About("The relative error in the simulator's masses.", at_least=0, below=1)] = 0.0
    gamma: Annotated[float | None, About("The discount factor. None is the run's.", at_least=0, at_most=1)] = None
    time: DiagnosticTime = 100
    samples: DiagnosticSamples = (30, 30, 30)
    plot: Annotated[str | None, About("A PNG, SVG or PDF file for the plot.")] = None
