"""`graph.ask`: answering one question, with a path for each answer."""

import dataclasses
from typing import Annotated, NamedTuple, final

import numpy as np

from surefoot.graph.env.graph import STAY, forward
from surefoot.graph.learning.beam import Merge
from surefoot.graph.learning.ranking import Ranker, Search
from surefoot.graph.walkers import Trained, walker_of
from surefoot.settings import About


@final
class AskOptions(Search):
    """How a question is answered."""

    top: Annotated[int, About("The most new answers to give, and the most known ones.", at_least=1, at_most=10**6)] = 10


class Hop(NamedTuple):
    """One edge of a path. If it went `backwards`, the fact is (end, relation, start)."""

    start: str
    relation: str
    end: str
    backwards: bool


@dataclasses.dataclass(frozen=True)
class Answer:
    entity: str
    score: float
    """The new answers' scores add up to at most 1. They order the answers, and are not calibrated probabilities."""
    path: tuple[Hop, ...] | None
    """The most probable path to the entity, without self-loops; or None if the walker found none."""
    known: bool = False
    """Whether this is a training fact, which is then its own path."""


def ask(
    run: Trained,
    head: str,
    relation: str,
    *,
    top: int = 10,
    beam: int = 128,
    merge: Merge = "norm",
    fallback: float = 0.5,
) -> list[Answer]:
    """The answers to (head, relation, ?): those that the training facts give, and then new ones, best first.

    Args:
        run: A run, a policy, a run folder or a policy file.
        head: An entity's name.
        relation: A relation's name.
        top: The most new answers to give, and the most known ones.
        beam: The beam width: paths kept at each step.
        merge: An entity scores the "best" of its paths' probabilities, their "sum", or their Euclidean "norm".
        fallback: The weight in a score of the methods that need no path. With 0, every answer has a path.
    """
    options, model = AskOptions(top=top, beam=beam, merge=merge, fallback=fallback), walker_of(run)
    (entities, relations), ranker = model.vocabulary(), Ranker(model, options)
    question = np.array([entities.number(head), relations.number(relation), -1])

    def path(labels: np.ndarray, ends: np.ndarray) -> tuple[Hop, ...]:
        names = [entities.names[number] for number in (question[0], *ends)]
        edges = zip(names, labels.tolist(), names[1:], strict=False)
        return tuple(
            Hop(start, relations.names[(label - forward(0)) // 2], end, label % 2 == 1)
            for start, label, end in edges
            if label != STAY
        )

    (_, scores, found), known = next(ranker.scores(question[None])), ranker.known(*question[:2])
    paths = {ends[-1]: path(labels, ends) for log_prob, labels, ends in zip(*found, strict=True) if log_prob > -np.inf}
    score, names = scores.with_fallback, entities.names
    score[known] = -np.inf
    best = [one for one in np.argsort(-score, kind="stable")[: options.top] if score[one] > 0]
    facts = [Answer(names[one], 1.0, path(forward(question[1:2]), one[None]), True) for one in known[: options.top]]
    return facts + [Answer(names[one], float(score[one]), paths.get(one)) for one in best]
