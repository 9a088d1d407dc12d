"""Whole generations, and the teams that a population fields."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.algorithms.teams.breeding import Breeder, Lines, Population
from surefoot.algorithms.teams.evidence import Evidence
from surefoot.envs.team import team_of
from surefoot.networks.q_model import ActionStd
from tests.algorithms.teams.toys import at, constant, normal, over_keys, randomised, shapes, spec_of

SIZE = 8
GENOMES, MIGRANT = normal(0, SIZE, 6, 10), normal(1, 6, 10)
HISTORY = normal(2, SIZE, 10)
ORDER = np.argsort(-HISTORY[:, 0])


@pytest.fixture(scope="module")
def generations():
    """Children, their lines, and whether the last migrant was selected, which was the best or else the worst."""

    def one(key):
        was_best = jax.random.bernoulli(jax.random.fold_in(key, 9))
        migrant = jnp.arange(SIZE) == jnp.where(was_best, ORDER[0], ORDER[-1])
        lines = Lines(jnp.asarray(HISTORY), migrant, jnp.eye(SIZE), Evidence.none(SIZE).including(HISTORY[:, 0]))
        return *Breeder(2, False, 0, 1.0)(jnp.asarray(GENOMES), lines, MIGRANT, 10, key), was_best

    return over_keys(one, 300)


def test_a_generation_holds_each_elite_and_the_migrant_bit_for_bit_with_their_histories(generations):
    children, lines, *_ = generations
    assert children.shape[1:] == GENOMES.shape
    for elite in ORDER[:2]:
        copies = (children == GENOMES[elite]).all(axis=(2, 3)) & (lines.history == HISTORY[elite]).all(axis=2)
        assert copies.any(axis=1).all()
    np.testing.assert_array_equal((children == MIGRANT).all(axis=(2, 3)), lines.migrant)
    assert (lines.migrant.sum(axis=1) == 1).all()
    np.testing.assert_allclose(lines.history[lines.migrant] - HISTORY.mean(axis=0), 0, atol=1e-6)


def test_children_are_crossed_and_mutated_and_take_the_mean_of_their_parents_histories(generations):
    children, lines, *_ = generations
    inherited = children[~lines.migrant][:, None] == GENOMES
    assert (~inherited.any(axis=1)).sum(axis=(1, 2)).max() == 3
    parents = inherited.any(axis=(2, 3))
    assert set(parents.sum(axis=1)) == {1, 2}
    crossed = parents.sum(axis=1) == 2
    np.testing.assert_allclose(lines.history[~lines.migrant][crossed], parents[crossed] @ HISTORY / 2, atol=1e-6)


def test_a_migrant_counts_as_selected_if_it_is_an_elite_or_wins(generations):
    *_, selected, was_best = generations
    assert selected[was_best].all()
    assert selected[~was_best].mean() < 0.05


def test_only_exact_copies_keep_their_parents_evidence(generations):
    children, lines, *_ = generations
    copies, kept = (children[:, :, None] == GENOMES).all(axis=(3, 4)), lines.evidence.count > 0
    assert (kept.sum(axis=1) >= 2).all()
    assert copies[kept].any(axis=1).all()
    np.testing.assert_array_equal(lines.evidence.fitness[kept][:, 0], HISTORY[copies[kept].argmax(axis=1), 0])


def test_the_champion_is_the_fittest_without_noise_but_not_a_lucky_newcomer_with_it():
    def champion(noise, newcomer):
        evidence = Evidence.none(2)
        for generation in range(50):
            evidence = evidence.including(jnp.array([1 + noise * (-1) ** generation, -5]))
        return evidence.passed_on(jnp.arange(2), jnp.array([True, False])).including(jnp.array([1, newcomer])).champion

    assert [champion(0, 1.001), champion(0, 0.999), champion(0.1, 1.2), champion(0.1, 1.3)] == [1, 0, 0, 1]


def test_a_proven_champion_outlasts_noisy_scores_and_a_stream_of_worse_migrants():
    """The best is all ones. Any other genome scores a tenth less, which is little more than the noise."""

    def last_champion(key):
        def generation(carry, number):
            genomes, lines = carry
            score_key, breed_key = jax.random.split(jax.random.fold_in(key, number))
            is_best = (genomes == 1).all(axis=(1, 2))
            lines = lines.scored(0.1 * is_best + 0.08 * jax.random.normal(score_key, (10,)))
            children, after, _ = Breeder(4, True, 0, 0.9)(genomes, lines, jnp.zeros((20, 20)), number + 1, breed_key)
            return (children, after), is_best[lines.evidence.champion]

        lines = Lines.start(10)
        for _ in range(5):
            lines = lines.scored(0.1 * jnp.eye(10)[0])
        start = jnp.zeros((10, 20, 20)).at[0].set(1), lines
        return jax.lax.scan(generation, start, jnp.arange(100))[1][-1]

    assert over_keys(last_champion, 100).mean() > 0.9


def population_of(sharing):
    algorithm, spec = sf.MERL(hidden_sizes=(), sharing=sharing, normalise_observations=False), spec_of("unequal")
    model = shapes(lambda key: algorithm.init_model(spec, ActionStd(), key))
    stack = jax.tree.map(lambda leaf: np.zeros((SIZE, *leaf.shape), leaf.dtype), model.actor)
    return Population.of(randomised(stack), SIZE, by_agent=sharing == "none"), constant(model.normaliser)


def head(actor, slot):
    """One agent's weights, after any leading axes."""
    group, place = [(0, 0), (1, 0), (0, 1)][slot]
    network = actor.groups[group].network
    weight = np.asarray(network.network.head.weight)
    return weight if network.sharing == "full" else weight[..., place, :, :]


@pytest.mark.parametrize("sharing", ["trunk", "full", "none"])
def test_members_are_scored_by_the_teams_that_they_were_in_and_the_champion_is_the_fittest(sharing):
    population, _ = population_of(sharing)

    @jax.jit
    def played(population, key):
        members = population.line_up(3, key)
        scored = population.scored(members, normal(3, len(members)), jnp.max)
        return members, population.teams(members), scored.lines.history[..., 0], scored.champion

    members, teams, fitness, champion = jax.device_get(played(population, jax.random.key(0)))
    assert members.shape == ((3 * SIZE, 3) if sharing == "none" else (SIZE, 1))
    assert len({tuple(column) for column in members.T}) == members.shape[1]
    for slot in range(3):
        own, heads = slot if sharing == "none" else 0, head(population.actors, slot)
        assert (np.sort(members[:, own].reshape(-1, SIZE)) == np.arange(SIZE)).all()
        np.testing.assert_array_equal(head(teams, slot), heads[members[:, own]])
        expected = [normal(3, len(members))[members[:, own] == member].max() for member in range(SIZE)]
        np.testing.assert_array_equal(fitness[own], expected)
        np.testing.assert_array_equal(head(champion, slot), heads[np.argmax(expected)])


@pytest.mark.parametrize("sharing", ["trunk", "full", "none"])
def test_each_population_is_bred_by_its_own_fitness_with_its_own_part_of_the_migrant(sharing):
    def breed(genomes, lines, migrant, generations, key):
        """The fittest everywhere, but for the migrant in the first slot."""
        best = lines.history[:, 0].argmax()
        children = jax.tree.map(lambda old, new: old[jnp.full(SIZE, best)].at[0].set(new), genomes, migrant)
        return children, dataclasses.replace(lines, migrant=jnp.arange(SIZE) == best), best == 2

    population, _ = population_of(sharing)
    best = [2, 5, 7] if sharing == "none" else [2]
    population = dataclasses.replace(population, lines=population.lines.scored(np.eye(SIZE, dtype="f")[best]))
    migrant = randomised(at(population.actors, 0), seed=1)
    after, selected = jax.jit(lambda old: old.bred(breed, migrant, 1, jax.random.key(0)))(population)
    assert selected == pytest.approx(1 / len(best))
    assert np.argmax(after.lines.migrant, axis=1).tolist() == best
    for slot in range(3):
        np.testing.assert_array_equal(head(after.actors, slot)[0], head(migrant, slot))
        assert (head(after.actors, slot)[1:] == head(population.actors, slot)[best[slot % len(best)]]).all()


def test_members_are_compared_on_the_steps_that_were_taken_by_the_agents_that_took_them():
    (population, normaliser), spec = population_of("none"), spec_of("unequal")
    seen = [normal(i, 1, 2, *leaf.shape) for i, leaf in enumerate(spec.observations.leaves)]
    team = team_of(spec)
    seen[team.present_leaf] = np.int32([[[1, 1, 1], [0, 1, 1]]])

    @jax.jit
    def compared(population, seen):
        space = types.SimpleNamespace
        steps = space(view=space(observation=seen), transition=space(valid=jnp.array([[False, True]])))
        actions = jax.vmap(lambda actor: actor(normaliser([part[:, 1] for part in seen])).mode())(population.actors)
        return population.compared(normaliser, steps, jax.random.key(0)).lines.difference, actions[:, 0]

    difference, actions = jax.device_get(compared(population, seen))
    squares = (actions[:, None] - actions) ** 2
    np.testing.assert_allclose(difference, [0 * squares[..., 0], squares[..., 2:].mean(-1), squares[..., 1]], atol=1e-4)
