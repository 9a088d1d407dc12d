"""`graph.adapt`: fine-tuning a walker on few-shot relations."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Annotated, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from surefoot.errors import SettingError, SurefootError
from surefoot.graph.evaluation import RankingOptions, Rankings, rank
from surefoot.graph.learning.meta_kgr import Draw
from surefoot.graph.learning.reinforce import reinforce_loss
from surefoot.graph.learning.walker import Learner, Walker
from surefoot.graph.networks.model import GraphModel, stacked
from surefoot.graph.networks.walker import WalkerNetwork
from surefoot.graph.walkers import Trained, origin, read_facts, relation_numbers, walker_of
from surefoot.maths.descent import Optimiser, adam_init
from surefoot.networks.policy import Policy
from surefoot.options import Seed
from surefoot.settings import About, applicable

_QUESTIONS = 32


@final
class GraphAdaptOptions(RankingOptions):
    """How a walker is adapted, and then scored."""

    relations: Annotated[tuple[str, ...], About("The relations to adapt to, if not the run's few-shot ones.")] = ()
    updates: Annotated[int, About(f"Minibatches of {_QUESTIONS} facts per relation.", at_least=0, at_most=10**6)] = 100
    learning_rate: Annotated[float, About("Adam's initial learning rate, which decays to zero.", above=0)] = 3e-3
    shots: Annotated[int | None, About("Facts per relation to learn from. The rest stay as edges.", at_least=1)] = None
    seed: Seed = 0


@dataclasses.dataclass(frozen=True)
class Adaptation:
    policy: Policy
    """The adapted policy. It has a separate network for each adapted relation, and is unchanged for the others."""
    relations: tuple[str, ...]
    before: Rankings | None
    """The rankings of those relations' held-out facts before adapting, or None if they have none."""
    after: Rankings | None


def adapt(
    run: Trained,
    relations: Sequence[str] = (),
    *,
    updates: int = 100,
    learning_rate: float = 3e-3,
    shots: int | None = None,
    seed: int = 0,
    **scoring: object,
) -> Adaptation:
    """Train a copy of the walker on each relation's training facts, and score it before and after.

    Args:
        run: A run, a policy, a run folder or a policy file.
        relations: The relations to adapt to, if not the run's few-shot ones.
        updates: Minibatches for each relation.
        learning_rate: Adam's initial learning rate, which decays to zero.
        shots: Learn from only so many of each relation's facts. The rest stay in the graph, as edges.
        seed: The random seed.
        scoring: The other arguments of `evaluate`.
    """
    own = {"relations": relations, "updates": updates, "learning_rate": learning_rate, "shots": shots, "seed": seed}
    options, model = GraphAdaptOptions(**own, **scoring), walker_of(run)
    chosen = relation_numbers(model, options.relations) or np.flatnonzero(model.few_shot).tolist()
    if not chosen:
        raise SettingError("The run has no few-shot relations. Name those to adapt to (--relations).", "relations")
    facts, names = read_facts(model, options.data, options.columns), model.vocabulary()[1].names
    by_relation = {relation: _training_facts(model, relation, names[relation], options) for relation in chosen}
    most = max(map(len, by_relation.values()))
    specialise = jax.jit(partial(_specialist, _walker(model), options))
    networks = {relation: model.for_relation(relation).actor for relation in model.design.adapted}
    for relation, numbers in by_relation.items():
        key = jax.random.fold_in(jax.random.key(options.seed), relation)
        networks[relation] = specialise(model, np.resize(numbers, most), len(numbers), key)
        if not all(np.isfinite(part).all() for part in jax.tree.leaves(networks[relation])):
            raise SurefootError(f"Adapting to {names[relation]!r} diverged. Lower the learning rate.")
    design = model.design._replace(adapted=tuple(networks))
    adapted = dataclasses.replace(model, specialists=stacked(list(networks.values())), design=design)
    before, after = (rank(one, facts, chosen, options) for one in (model, adapted))
    return Adaptation(Policy(adapted), tuple(names[relation] for relation in chosen), before, after)


def _walker(model: GraphModel) -> Walker:
    """The `Walker` that trained the model, except for its optimiser, which may have been the user's own code."""
    recorded = origin(model, "walker")
    return applicable(Walker, **{name: recorded[name] for name in recorded.keys() - {"optimiser", "learning_rate"}})


def _training_facts(model: GraphModel, relation: int, name: str, options: GraphAdaptOptions) -> np.ndarray:
    facts = np.flatnonzero(np.asarray(model.graph.facts)[:, 1] == relation)
    if not len(facts):
        raise SettingError(f"{name!r} has no training facts to adapt to. Add some, and train again.", "relations")
    return np.random.default_rng([options.seed, relation]).permutation(facts)[: options.shots]


def _specialist(
    walker: Walker, options: GraphAdaptOptions, model: GraphModel, facts: Array, count: Array, key: PRNGKeyArray
) -> WalkerNetwork:
    """The shared network, after learning from the first `count` facts with an optimiser of its own."""

    def minibatch(update: Array, learner: Learner) -> Learner:
        draw_key, walk_key = jax.random.split(jax.random.fold_in(key, update))
        drawn = Draw(facts[jax.random.randint(draw_key, (_QUESTIONS,), 0, count)], jnp.ones(_QUESTIONS, bool))
        loss = partial(reinforce_loss, walker, model, learner.level)
        gradient, values = jax.grad(loss, has_aux=True)(learner.network, drawn, walk_key)
        rate = options.learning_rate * (1 - update / max(options.updates, 1))
        return learner.improved(gradient, values["reward"], Optimiser(rate, max_norm=walker.max_gradient_norm))

    start = Learner(model.actor, adam_init(model.actor), jnp.zeros(()))
    return jax.lax.fori_loop(0, options.updates, minibatch, start).network
