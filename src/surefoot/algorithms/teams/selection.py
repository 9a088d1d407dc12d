"""Selection of the next generation. A plan names parents in the old population, which is never overwritten."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

Scores = Float[Array, " member"]
Flags = Bool[Array, " member"]

_TOURNAMENT_SIZE = 3
_CROSSED_WINNERS, _CROSSED_ANCHORS = 0.1, 0.15


class Plan(NamedTuple):
    """What goes in each slot: one of the two children of a crossover. Equal parents make a copy."""

    parents: Int[Array, "member 2"]
    crossing: Int[Array, " member"]
    """Slots with the same number hold the two children of one crossover."""
    child: Int[Array, " member"]
    protected: Flags
    """The slots that are protected from mutation."""
    migrant: Flags
    """The slot that the learner's actor takes instead."""
    selected: Flags
    """The old members that were selected to survive."""


def ranks(scores: Scores) -> Int[Array, " member"]:
    """Each member's rank, from 0 for the best. Ties go to the first."""
    return jnp.argsort(jnp.argsort(-scores))


def tournaments(fitness: Scores, count: int, key: PRNGKeyArray) -> Int[Array, " count"]:
    """The winners of `count` tournaments, each among three members drawn with replacement."""
    entrants = jax.random.randint(key, (count, _TOURNAMENT_SIZE), 0, len(fitness))
    return entrants[jnp.arange(count), ranks(fitness)[entrants].argmin(axis=1)]


def by_tournament(fitness: Scores, elite: Flags, *, migrates: bool, key: PRNGKeyArray) -> Plan:
    """Winners stay. The other slots take the migrant, a copy of each elite, and elites crossed with winners."""
    size, slots = len(fitness), jnp.arange(len(fitness))
    match_key, elite_key, winner_key, pair_key = jax.random.split(key, 4)
    others = size - elite.sum()
    winner = jnp.zeros(size, bool).at[tournaments(fitness, size, match_key)].max(slots < others - 1)
    free = ~(elite | winner)

    # Slots are handed out in this order: free ones, then winners'. An elite that gets neither is protected in place.
    place = ranks(2.0 * free + ~elite) - migrates
    elite_rank = ranks(jnp.where(elite, fitness, -jnp.inf))
    migrant, copied = place < 0, (place >= 0) & (place < elite.sum()) & ~elite
    kept = elite & (elite_rank + migrates >= others)
    source = jnp.where(copied, jnp.argsort(elite_rank)[place], slots)

    filled, order = free & ~migrant & ~copied, jnp.maximum(place - elite.sum(), 0)
    mates = jnp.where(winner.any(), winner, elite)
    couples = jnp.stack([_any_of(elite, elite_key), _any_of(mates, winner_key)], axis=1)

    staying = winner & ~(migrant | copied | kept)
    shuffle, chance = jax.random.uniform(pair_key, (2, size))
    turn = ranks(shuffle + 2 * staying)
    pairs = jnp.argsort(turn)[jnp.minimum(2 * (turn // 2)[:, None] + jnp.arange(2), size - 1)]
    paired = staying & (turn | 1 < staying.sum()) & (chance[turn // 2] < _CROSSED_WINNERS)

    parents = jnp.where(filled[:, None], couples[order // 2], jnp.where(paired[:, None], pairs, source[:, None]))
    crossing, child = jnp.divmod(jnp.where(filled, order, 2 * size + turn), 2)
    return Plan(parents, crossing, child, migrant | copied | kept, migrant, ~free)


def choose_anchors(lineage: Scores, difference: Float[Array, "member member"], count: int) -> Flags:
    """The best lineage; then repeatedly the member whose ranks by lineage and by distance to the chosen sum least."""
    chosen = ranks(lineage) == 0
    for _ in range(count - 1):
        by_lineage, by_diversity = (ranks(jnp.where(chosen, -jnp.inf, one)) for one in (lineage, difference @ chosen))
        chosen = chosen.at[jnp.where(chosen, jnp.inf, by_lineage + by_diversity).argmin()].set(True)
    return chosen


def by_anchors(fitness: Scores, elite: Flags, anchor: Flags, *, migrates: bool, key: PRNGKeyArray) -> Plan:
    """Multipoint search: elites and anchors stay as they are, and the other slots take the anchors' children."""
    size, slots, kept = len(fitness), jnp.arange(len(fitness)), elite | anchor
    first_key, second_key, lone_key = jax.random.split(key, 3)
    place = ranks(1.0 * ~kept) - migrates
    migrant, crossed = place < 0, ~kept & (place >= 0) & (place < math.floor(_CROSSED_ANCHORS * size))
    # Shares need a floor to be measured from, which is zero unless some fitness is below it.
    share = jnp.where(anchor, fitness - jnp.min(fitness, where=anchor, initial=0.0), 0.0)
    lone = jnp.where(kept, slots, _any_of(jnp.where(share.any(), share, anchor), lone_key))
    couples = jnp.stack([_any_of(anchor, first_key), _any_of(anchor, second_key)], axis=1)
    parents = jnp.where(crossed[:, None], couples, lone[:, None])
    return Plan(parents, slots, jnp.zeros_like(slots), kept | migrant | crossed, migrant, kept)


def _any_of(weights: Array, key: PRNGKeyArray) -> Int[Array, " member"]:
    """As many draws as there are members, in proportion to flags or weights."""
    return jax.random.categorical(key, jnp.log(weights.astype(float)), shape=weights.shape)
