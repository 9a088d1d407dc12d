"""`graph.evaluate`: filtered ranking metrics on held-out facts."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np

from surefoot.errors import SurefootError, SurefootWarning
from surefoot.graph.env.dataset import count_shared
from surefoot.graph.env.walk import Columns
from surefoot.graph.learning.beam import Merge
from surefoot.graph.learning.ranking import Answers, Ranker, Search
from surefoot.graph.networks.model import GraphModel
from surefoot.graph.walkers import Trained, read_facts, relation_numbers, walker_of
from surefoot.maths.ranks import Ranks, Ties, credit
from surefoot.paths import Location
from surefoot.settings import About, settings_of


class RankingOptions(Search):
    """Which held-out facts are asked for, and how they are ranked."""

    data: Annotated[str | None, About("The dataset's path, if not the one used in training.")] = None
    columns: Columns = None
    split: Annotated[Literal["test", "dev"], About("The split to evaluate on.")] = "test"
    relations: Annotated[tuple[str, ...], About("Evaluate only these relations.")] = ()
    ties: Annotated[Ties, About("How an answer is ranked among those with the same score.")] = "expected"


@dataclasses.dataclass(frozen=True)
class Rankings:
    """The filtered ranks of held-out facts' tails, by each way of answering."""

    walker: Ranks
    """Ranked by paths alone. An answer that no path in the beam ends on counts as 0."""
    with_fallback: Ranks
    scorer: Ranks | None
    """Ranked by the embedding model that shaped the walker's reward."""
    floor: Ranks
    """A frequency baseline: ranked by how often each entity is the relation's tail in training."""
    questions: int
    reached: float
    """The fraction of the answers that the walker found a path to."""


def evaluate(
    run: Trained,
    data: Location | None = None,
    *,
    split: Literal["test", "dev"] = "test",
    relations: Sequence[str] = (),
    columns: str | Sequence[str] | None = None,
    beam: int = 128,
    merge: Merge = "norm",
    fallback: float = 0.5,
    ties: Ties = "expected",
) -> Rankings:
    """Rank the tail of each held-out fact among all entities, leaving out the question's other true answers.

    Args:
        run: A run, a policy, a run folder or a policy file.
        data: The dataset's path, if not the one used in training. A name that the walker has never seen is a miss.
        split: The split to evaluate on.
        relations: Evaluate only these relations.
        columns: The column order, if it is not the run's.
        beam: The beam width: paths kept at each step.
        merge: An entity scores the "best" of its paths' probabilities, their "sum", or their Euclidean "norm".
        fallback: In `with_fallback`, the weight in a score of the methods that need no path.
        ties: "expected" is the mean over every order of the tied; or "middle", "optimistic" or "pessimistic".
    """
    given = locals()
    options, model = RankingOptions(**{name: given[name] for name in settings_of(RankingOptions)}), walker_of(run)
    facts = read_facts(model, options.data, options.columns)
    if leaked := count_shared(np.asarray(model.graph.facts), facts[options.split]):
        doubt = f"The walker was trained on {leaked:,} of the {options.split} facts, so those are not asked."
        warnings.warn(doubt, SurefootWarning, stacklevel=2)
    if (found := rank(model, facts, relation_numbers(model, options.relations), options)) is None:
        raise SurefootError(f"There are no {options.split} facts to ask for. Add some, or choose other relations.")
    return found


def rank(
    model: GraphModel, facts: dict[str, np.ndarray], relations: Sequence[int], options: RankingOptions
) -> Rankings | None:
    asked = facts[options.split]
    asked = asked[np.isin(asked[:, 1], relations)] if relations else asked
    learned = set(map(tuple, np.asarray(model.graph.facts).tolist()))
    asked = asked[np.array([tuple(fact) not in learned for fact in asked.tolist()], bool)]
    if not len(asked):
        return None
    true = np.concatenate([np.asarray(model.graph.facts), *facts.values()])
    standings = Ranker(model, options).standings(asked, Answers.of(true[true.min(axis=1) >= 0]))
    ranks = {way: Ranks(*credit(*own, options.ties).mean(axis=0).tolist()) for way, own in standings.items()}  # type: ignore[call-arg]
    reached = float(np.isfinite(standings["walker"][0]).mean())
    return Rankings(ranks["walker"], ranks["with_fallback"], ranks.get("scorer"), ranks["floor"], len(asked), reached)
