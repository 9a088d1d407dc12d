"""The walker's settings."""

from typing import Annotated, Literal

from surefoot.algorithms import vocabulary as words
from surefoot.algorithms.algorithm import Algorithm
from surefoot.algorithms.graphs.reinforce import Baseline
from surefoot.errors import SettingError
from surefoot.networks.fact_scorer import SIZE_STEP, ScorerKind
from surefoot.settings import About


def _count(about: str, *, at_least: int = 1, at_most: int = 4096) -> About:
    return About(about, at_least=at_least, at_most=at_most)


def _share(about: str) -> About:
    return About(about, at_least=0, below=1)


class AbstractWalkerSettings(Algorithm):
    """In order: the network, REINFORCE, the shaping of its reward, and meta-training."""

    embedding_size: Annotated[int, _count("The length of a relation's embedding, and of an entity's.")] = 64
    embedded_entities: Annotated[
        int,
        _count("Past so many, those with fewest facts share one. 0 sees only relations.", at_least=0, at_most=2**24),
    ] = 1024
    memory_size: Annotated[int, _count("The width of the LSTM that reads the path.")] = 64
    hidden_size: Annotated[int, _count("The width of the hidden layer.", at_most=16_384)] = 256
    dropout: Annotated[float, _share("The share of the walker's features that are dropped in training.")] = 0.1

    batch_steps: words.BatchSteps = 32_768
    questions: Annotated[int, _count("Training facts in a minibatch.", at_least=2, at_most=65_536)] = 128
    rollouts: Annotated[int, _count("Walks for each.")] = 8
    gamma: words.Gamma = 1.0
    baseline: Annotated[Baseline, About("Nothing; a question's mean; that, and its spread; or a moving mean.")] = "none"
    action_dropout: Annotated[
        float | None,
        About("The chance that an edge is hidden from a draw. None suits the graph.", at_least=0, at_most=1),
    ] = None
    sum_last_step: Annotated[bool, About("Average over the last step's edges, and do not draw one.")] = True
    entropy_weight: words.EntropyWeight = 0.02
    learning_rate: words.LearningRate = 3e-3
    max_gradient_norm: words.MaxGradientNorm = 5.0
    schedule: words.ScheduleDecay = "linear"

    scorer: Annotated[ScorerKind | None, About("The embedding model that pays for plausible misses.")] = "complex"
    scorer_size: Annotated[int, _count(f"The length of its embeddings, a multiple of {SIZE_STEP}.")] = 128
    scorer_share: Annotated[float, _share("The share of the steps that train it, first. A fact is a step.")] = 0.15
    scorer_facts: Annotated[int, _count("Facts in each of its minibatches.", at_most=65_536)] = 1024
    scorer_learning_rate: Annotated[float, About("Adam's rate for it, which falls to zero.", above=0)] = 0.01
    scorer_dropout: Annotated[float, _share("The share of its embeddings that are dropped in training.")] = 0.2
    shaping_weight: Annotated[float, About("μ: a miss pays this times its score.", at_least=0)] = 1.0
    shaping_threshold: Annotated[float, _share("τ: a miss that scores no more pays nothing.")] = 0.0
    shaping_only: Annotated[bool, About("A hit pays its score too, and not 1.")] = False

    meta: Annotated[
        Literal["auto", "none", "first-order", "second-order"],
        About("Meta-KGR's gradient. Auto is first-order where there are few-shot relations, and otherwise none."),
    ] = "auto"
    tasks: Annotated[int, _count("With meta, the relations that share a minibatch.")] = 4
    inner_learning_rate: Annotated[float, About("The rate of its inner step.", at_least=0)] = 0.2

    def __check_init__(self) -> None:
        if self.scorer_size % SIZE_STEP:
            raise SettingError(f"scorer_size must be a multiple of {SIZE_STEP}, such as 64.", "scorer_size")
        if self.scorer is None and self.shaping_only:
            raise SettingError("shaping_only needs a scorer. Choose one, or leave it out.", "shaping_only")
        if self.baseline in ("mean", "standardised") and self.rollouts < 2:
            raise SettingError(f"baseline={self.baseline!r} needs at least 2 rollouts.", "rollouts")
