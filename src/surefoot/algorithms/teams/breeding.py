"""MERL's population: forming teams from it, and breeding the next generation."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Scalar

from surefoot import trees
from surefoot.algorithms.teams import selection
from surefoot.algorithms.teams.evidence import Evidence
from surefoot.algorithms.teams.variation import crossover, mutate
from surefoot.envs.team import team_of
from surefoot.experience.population import Timestep
from surefoot.maths.average import Average
from surefoot.networks.sharing import first
from surefoot.networks.team import TeamActor, TeamNormaliser, of_members, presence, split_action

_LINEAGE_LENGTH, _LINEAGE_SHARE = 10, 0.75
_COMPARED = 1000


class Lines(eqx.Module):
    """The fitness history, migrant flags and pairwise differences of one population's members."""

    history: Float[Array, "member age"]
    """The fitness of each member, then of its parents, and so on back."""
    migrant: Bool[Array, " member"]
    difference: Float[Array, "member member"]
    """With multipoint search, the mean squared difference between two members' actions."""
    evidence: Evidence

    @staticmethod
    def start(*shape: int) -> "Lines":
        history, difference = jnp.zeros((*shape, _LINEAGE_LENGTH)), jnp.zeros((*shape, shape[-1]))
        return Lines(history, jnp.zeros(shape, bool), difference, Evidence.none(*shape))

    def scored(self, fitness: Float[Array, "... member"]) -> "Lines":
        history = jnp.concatenate([fitness[..., None], self.history[..., :-1]], axis=-1)
        return dataclasses.replace(self, history=history, evidence=self.evidence.including(fitness))

    def lineage(self, generations: Int[Array, ""]) -> Float[Array, " member"]:
        mean = self.history.sum(axis=1) / jnp.clip(generations, 1, _LINEAGE_LENGTH)
        return _LINEAGE_SHARE * mean + (1 - _LINEAGE_SHARE) * self.history[:, 0]


@dataclasses.dataclass(frozen=True)
class Breeder:
    elites: int
    lineage: bool
    anchors: int
    mutation_probability: float

    def plan(self, lines: Lines, generations: Array, *, migrates: bool, key: PRNGKeyArray) -> selection.Plan:
        fitness, champion = lines.history[:, 0], lines.evidence.champion
        elite = selection.ranks(fitness) < self.elites
        # A champion that was unlucky this time takes the first of the places that go by lineage.
        lineage = jnp.where((jnp.arange(len(elite)) == champion) & ~elite, jnp.inf, lines.lineage(generations))
        if self.anchors:
            anchor = selection.choose_anchors(lineage, lines.difference, self.anchors)
            return selection.by_anchors(fitness, elite, anchor, migrates=migrates, key=key)
        if self.lineage:
            elite |= selection.ranks(lineage) < self.elites
        return selection.by_tournament(fitness, elite, migrates=migrates, key=key)

    def __call__(
        self, genomes: PyTree, lines: Lines, migrant: PyTree | None, generations: Array, key: PRNGKeyArray
    ) -> tuple[PyTree, Lines, Scalar]:
        """The next generation of stacked genomes, and whether the last migrant was selected."""
        plan_key, cross_key, chance_key, mutation_key = jax.random.split(key, 4)
        plan, size = self.plan(lines, generations, migrates=migrant is not None, key=plan_key), len(lines.history)

        def born(parents: Array, crossing: Array, child: Array, mutates: Array, key: PRNGKeyArray) -> PyTree:
            mother, father = (jax.tree.map(lambda stack, i=i: stack[i], genomes) for i in parents)
            genome = trees.select(child == 0, *crossover(mother, father, jax.random.fold_in(cross_key, crossing)))
            return trees.select(mutates, mutate(genome, key), genome)

        mutates = ~plan.protected & jax.random.bernoulli(chance_key, self.mutation_probability, (size,))
        mutation_keys = jax.random.split(mutation_key, size)
        children = jax.vmap(born)(plan.parents, plan.crossing, plan.child, mutates, mutation_keys)
        if migrant is not None:
            children = trees.select(plan.migrant, migrant, children)
        history = trees.select(plan.migrant, lines.history.mean(axis=0), lines.history[plan.parents].mean(axis=1))
        unchanged = (plan.parents[:, 0] == plan.parents[:, 1]) & ~mutates & ~plan.migrant
        after = Lines(history, plan.migrant, lines.difference, lines.evidence.passed_on(plan.parents[:, 0], unchanged))
        return children, after, (plan.selected & lines.migrant).any()


class Population(eqx.Module):
    """Whole teams; or, where agents share nothing, a population for each agent, from which teams are drawn."""

    actors: TeamActor
    """The members' actors, stacked."""
    lines: Lines
    """With a leading axis: one entry for whole teams, or one for each agent."""
    by_agent: bool = eqx.field(static=True)

    @staticmethod
    def of(actors: TeamActor, size: int, *, by_agent: bool) -> "Population":
        return Population(actors, Lines.start(len(actors.spec.agents) if by_agent else 1, size), by_agent)

    def line_up(self, episodes: int, key: PRNGKeyArray) -> Int[Array, "team population"]:
        """The member indices of each team: each whole team once, or per episode a shuffle of every population."""
        count, size = self.lines.migrant.shape
        if not self.by_agent:
            return jnp.arange(size)[:, None]
        return jnp.argsort(jax.random.uniform(key, (episodes, size, count)), axis=1).reshape(-1, count)

    def scored(self, members: Array, scores: Float[Array, " team"], combine: Callable[..., Array]) -> "Population":
        """Record each member's fitness, from the scores of the `line_up` teams that it was in."""
        count, size = self.lines.migrant.shape
        team = jnp.argsort(members.reshape(-1, size, count), axis=1)
        fitness = combine(jnp.take_along_axis(scores.reshape(-1, size, 1), team, axis=1), axis=0)
        return dataclasses.replace(self, lines=self.lines.scored(fitness.T))

    def compared(self, normalise: TeamNormaliser, steps: Timestep, key: PRNGKeyArray) -> "Population":
        """Record the differences between members' actions, on a sample of the observations in `steps`."""
        team, valid = team_of(self.actors.spec), steps.transition.valid
        drawn = jax.random.choice(key, valid.size, (_COMPARED,), p=valid.ravel() / valid.sum())
        seen = tuple(part[drawn] for part in trees.flat(steps.view.observation))
        actions, present = jax.vmap(lambda actor: actor(normalise(seen)).mode())(self.actors), presence(team, seen)
        by_agent = {}
        for group, own in zip(team.groups, split_action(team, actions), strict=True):
            for i, slot in enumerate(group.slots):
                squares = jnp.mean((own[:, None, :, i] - own[None, :, :, i]) ** 2, axis=-1)
                by_agent[slot] = Average(present[:, slot])(jnp.moveaxis(squares, -1, 0))
        each = jnp.stack([by_agent[slot] for slot in range(len(by_agent))])
        return eqx.tree_at(lambda old: old.lines.difference, self, each if self.by_agent else each.mean(axis=0)[None])

    def teams(self, members: Int[Array, "team population"]) -> TeamActor:
        """A stack of teams, each with the given member of every population."""
        if not self.by_agent:
            return jax.tree.map(lambda stack: stack[members[:, 0]], self.actors)
        groups = (
            jax.tree.map(lambda stack, own=own: stack[of_members(own, members).T, jnp.arange(own.size)], actor)
            for own, actor in zip(team_of(self.actors.spec).groups, self.actors.groups, strict=True)
        )
        return TeamActor(tuple(groups), self.actors.spec)

    @property
    def champion(self) -> TeamActor:
        """The best team by the evidence so far, or the team made of each agent's best member."""
        return first(self.teams(self.lines.evidence.champion[None]))

    def bred(
        self, breed: Callable[..., Any], migrant: TeamActor | None, generations: Array, key: PRNGKeyArray
    ) -> tuple["Population", Scalar]:
        """The next generation, and the fraction of the last migrants that were selected."""
        if not self.by_agent:
            actors, lines, selected = breed(self.actors, first(self.lines), migrant, generations, key)
            return Population(actors, jax.tree.map(lambda a: a[None], lines), False), selected.astype(float)
        groups, lines, selected = [], self.lines, []
        keys = jax.random.split(key, len(self.actors.spec.agents))
        breed_each = jax.vmap(breed, (1, 0, 0, None, 0), (1, 0, 0))
        for i, group in enumerate(team_of(self.actors.spec).groups):
            slots = jnp.array(group.slots)
            own = jax.tree.map(lambda a, slots=slots: a[slots], self.lines)
            own_migrant = migrant and migrant.groups[i]
            actor, own, chosen = breed_each(self.actors.groups[i], own, own_migrant, generations, keys[slots])
            lines = jax.tree.map(lambda a, new, slots=slots: a.at[slots].set(new), lines, own)
            groups.append(actor)
            selected.append(chosen)
        return Population(TeamActor(tuple(groups), self.actors.spec), lines, True), jnp.concatenate(selected).mean()
