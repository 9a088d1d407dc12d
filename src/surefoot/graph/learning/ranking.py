"""Every entity's score as the answer to a question, and the filtered ranks of true answers."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Annotated, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from surefoot.graph.env.graph import Question, forward
from surefoot.graph.learning.beam import Found, Merge, beam_search
from surefoot.graph.networks.model import GraphModel
from surefoot.maths.ranks import standing
from surefoot.settings import About, Settings

_QUESTIONS_AT_ONCE = 16


class Search(Settings):
    """The settings of the beam search for answers."""

    beam: Annotated[int, About("The beam width: paths kept at each step.", at_least=1, at_most=4096)] = 128
    merge: Annotated[Merge, About("How the probabilities of an entity's paths make its score.")] = "norm"
    fallback: Annotated[
        float,
        About(
            "The weight in a score of the methods that need no path: the scorer, and tail frequency.",
            at_least=0,
            at_most=1,
        ),
    ] = 0.5


class Scores(NamedTuple):
    """Every entity's score, by each way of answering. Higher is better, and −∞ is no answer."""

    walker: np.ndarray
    with_fallback: np.ndarray
    scorer: np.ndarray | None
    floor: np.ndarray


@dataclasses.dataclass(frozen=True)
class Answers:
    """Facts in sorted order, for looking up the tails of a head and a relation."""

    keys: np.ndarray
    tails: np.ndarray

    @staticmethod
    def of(facts: np.ndarray) -> "Answers":
        facts = facts[np.lexsort(facts.T[::-1])]
        return Answers(_key(facts[:, 0], facts[:, 1]), facts[:, 2])

    def span(self, head: np.ndarray, relation: np.ndarray) -> np.ndarray:
        """The first of each question's facts, and one past its last."""
        return np.searchsorted(self.keys, [_key(head, relation), _key(head, relation) + 1])

    def __call__(self, head: np.ndarray, relation: np.ndarray) -> np.ndarray:
        return self.tails[slice(*self.span(head, relation))]


class Ranker:
    def __init__(self, model: GraphModel, search: Search) -> None:
        self._model, self._search, self._facts = model, search, np.asarray(model.graph.facts)
        self.known = Answers.of(self._facts)

    def scores(self, facts: np.ndarray) -> Iterator[tuple[int, Scores, Found]]:
        """For rows of (head, relation, answer or −1), a relation at a time: each row's number, scores and paths."""
        size = min(len(facts), _QUESTIONS_AT_ONCE)
        for relation in np.unique(facts[:, 1]):
            rows, model = np.flatnonzero(facts[:, 1] == relation), self._model.for_relation(relation)
            floor = np.bincount(self._facts[self._facts[:, 1] == relation, 2], minlength=model.graph.shape.entities)
            for some in np.split(rows, range(size, len(rows), size)):
                head, _, answer = asked = facts[np.resize(some, size)].T
                first, end = self.known.span(head, relation)
                questions = Question(*np.array([*asked, first, end - first], np.int32))
                found, logits = jax.device_get(_searched(model, questions, self._search.beam, self._search.merge))
                for i, row in enumerate(some):
                    own = Found(*(part[i] for part in found))
                    rivals = np.setdiff1d(self.known(head[i], relation), answer[i])
                    yield row, self._mixed(own, None if logits is None else logits[i], floor, rivals), own

    def standings(self, facts: np.ndarray, true: Answers) -> dict[str, np.ndarray]:
        """For each way of answering, the rivals above and the rivals tied, for each fact. One with a −1 is missed."""
        ways = [way for way in Scores._fields if way != "scorer" or self._model.scorer is not None]
        found = {way: np.tile([np.inf, 0], (len(facts), 1)) for way in ways}
        known = np.flatnonzero(facts.min(axis=1) >= 0)
        for row, scores, _ in self.scores(facts[known]):
            head, relation, tail = facts[known[row]]
            for way in ways:
                found[way][known[row]] = standing(getattr(scores, way), tail, true(head, relation))
        return {way: own.T for way, own in found.items()}

    def _mixed(self, found: Found, logits: np.ndarray | None, floor: np.ndarray, known: np.ndarray) -> Scores:
        walker, reached = np.full(len(floor), -np.inf), np.isfinite(found.log_prob)
        walker[found.entities[reached, -1]] = found.log_prob[reached]
        guesses = [floor.astype(float)] + ([] if logits is None else [np.exp(logits - logits.max(), dtype=float)])
        for guess in guesses:
            guess[known] = 0
            guess /= max(guess.sum(), 1e-300)
        share, by_paths = self._search.fallback, np.exp(walker)
        mixed = (1 - share) * by_paths / max(by_paths.sum(), 1e-300) + share * sum(guesses) / len(guesses)
        return Scores(walker, np.where(mixed > 0, mixed, -np.inf), logits, floor)


@partial(jax.jit, static_argnums=(2, 3))
def _searched(model: GraphModel, questions: Question, beam: int, merge: Merge) -> tuple[Found, Array | None]:
    found, scorer = jax.lax.map(lambda one: beam_search(model, one, beam, merge), questions), model.scorer
    logits = None if scorer is None else scorer.logits(scorer.features(questions.head, forward(questions.relation)))
    return found, logits


def _key(head: np.ndarray, relation: np.ndarray) -> np.ndarray:
    return np.asarray(head, np.int64) << 32 | np.asarray(relation, np.int64)
