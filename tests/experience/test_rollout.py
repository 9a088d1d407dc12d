"""Real collections, in float32 as in training."""

import dataclasses
import functools

import equinox as eqx
import jax
import numpy as np
import pytest

from surefoot.maths.descent import Optimiser
from surefoot.maths.moments import Moments
from surefoot.networks.normaliser import Normaliser
from surefoot.parts import Architecture, Model, Samples, Stream, Tally, collect
from surefoot.updates.critics import CriticFit, estimate
from tests.experience.walk import COPIES, scrambled, walk
from tests.maths.problems import close

STEPS = 7


@functools.cache
def collected(kind, memory_size, finish_within):
    """A model, and two rollouts of it that follow one another."""
    envs, keys = walk(kind), jax.random.split(jax.random.key(0), 3)
    model = scrambled(
        jax.eval_shape(lambda: Model.make(envs.spec, Architecture((3,), "tanh", memory_size), key=keys[0]))
    )
    moments = Moments(np.float32(1), np.float32([2, 4]), np.float32([2, 3]))
    normaliser = dataclasses.replace(Normaliser.make(envs.spec.observations), moments=(moments,))
    model = dataclasses.replace(
        model, normaliser=normaliser, critic=dataclasses.replace(model.critic, targets=Moments.empty())
    )

    @jax.jit
    def twice(model):
        def once(stream, key):
            return collect(envs.batch(), model, stream, STEPS, key, finish_within=finish_within)

        return jax.lax.scan(once, Stream.start(envs.batch(), model, keys[0]), keys[1:])[1]

    both = jax.device_get(twice(model))
    return model, [jax.tree.map(lambda array, i=i: array[i], both) for i in range(2)]


PLAIN, REMEMBERING, WHOLE = ("gaussian", 0, 0), ("masked", 2, 0), ("masked", 2, 5)


def test_steps_join_up_across_rollouts_and_successors_come_from_before_the_reset():
    rollout = jax.tree.map(lambda *parts: np.concatenate(parts), *collected(*PLAIN)[1])
    (seen,), (successor,), ended = rollout.view.observation, rollout.transition.successor, rollout.transition.finished
    assert rollout.transition.terminated.any() and rollout.transition.truncated.any()
    close(successor, seen + np.array([1, 0]), 0)
    close(seen[1:, :, 0], np.where(ended, 0, successor[..., 0])[:-1], 0)
    assert (rollout.first == (seen[..., 0] == 0)).all()


def test_the_sample_is_kept_and_only_the_environments_copy_is_clipped():
    first, second = collected(*PLAIN)[1]
    sample = first.action[0][..., 0]
    assert np.abs(sample).max() > 1
    close(first.transition.extras[..., 1], np.clip(sample, -1, 1) / 2)
    assert len(np.unique([first.action, second.action])) == 2 * 2 * STEPS * COPIES


def test_no_forbidden_action_is_taken():
    for rollout in collected(*REMEMBERING)[1]:
        assert np.take_along_axis(rollout.view.mask, rollout.action[0], axis=-1).all()


def test_whole_episodes_play_on_to_the_first_end_and_then_wait():
    for rollout in collected(*WHOLE)[1]:
        valid, finished = rollout.transition.valid, rollout.transition.finished
        lengths = STEPS + finished[STEPS - 1 :].argmax(axis=0)
        assert rollout.first[0].all() and len(set(lengths)) > 1
        assert (valid == (np.arange(len(valid))[:, None] < lengths)).all()
        assert finished[lengths - 1, np.arange(COPIES)].all()


@pytest.mark.parametrize("case", [REMEMBERING, WHOLE], ids=["cut", "whole episodes"])
def test_sequences_unrolled_from_stored_memory_reproduce_the_collection(case):
    model, rollouts = collected(*case)

    @jax.jit
    def replay(rollout):
        samples, seen = Samples.of(rollout, model.normaliser, 3), model.normaliser(rollout.view.observation)
        one_by_one, after = model.actor.step(seen, rollout.view.mask, rollout.memory, rollout.first)
        return model.actor(samples.inputs), samples.arrange(one_by_one), samples.valid, after

    rollout = rollouts[1]
    unrolled, one_by_one, valid, after = jax.device_get(replay(rollout))
    assert valid.sum() == rollout.transition.valid.sum() < valid.size
    close(unrolled.parts[0].logits[valid], one_by_one.parts[0].logits[valid], 1e-5)
    going = rollout.transition.valid[1:]
    close(rollout.memory[1:][going], after[:-1][going], 1e-5)
    assert np.abs(rollout.memory[0]).min() > 0


def test_a_critic_with_memory_reads_and_fits_what_it_would_see_step_by_step():
    model, rollouts = collected(*REMEMBERING)
    critic, normalise, fit = model.critic, model.normaliser, CriticFit(Optimiser(0.0), epochs=1, normalise=False)

    @jax.jit
    def read(state, rollout):
        found = estimate(critic, state, normalise, rollout, rollout.transition.reward, 0.9, 0.0)
        return found, *fit(critic, state, Samples.of(rollout, normalise, 3), found, 1.0, jax.random.key(0))[1:]

    @eqx.filter_jit
    def look(observation, memory, first):
        outputs, memory = critic.network.step(normalise((observation,)), memory, first)
        return outputs[:, 0], memory

    state, memory = fit.init(critic, COPIES), np.zeros((COPIES, 2), np.float32)
    assert not rollouts[1].first[0].all()
    for rollout in rollouts:
        found, state, values = jax.device_get(read(state, rollout))
        for t in range(STEPS):
            value, memory = look(rollout.view.observation[0][t], memory, rollout.first[t])
            next_value, _ = look(rollout.transition.successor[0][t], memory, np.zeros(COPIES, bool))
            close(found.value[t], value, 1e-5)
            close(found.advantage[t], 1 + 0.9 * ~rollout.transition.terminated[t] * next_value - value, 1e-5)
        # The fit starts from those same values only if its sequences start from the critic's own memory.
        close(values["value_loss"], np.mean(found.advantage**2), 1e-5)


@pytest.mark.parametrize("case", [REMEMBERING, WHOLE], ids=["cut", "whole episodes"])
def test_a_tally_counts_valid_steps_and_finished_episodes(case):
    transition = collected(*case)[1][1].transition
    tally, valid, finished = jax.jit(Tally.of)(transition), transition.valid, transition.finished
    lengths = transition.successor[0][..., 0][finished]
    close([tally.steps, *tally.step_costs], [valid.sum(), valid.sum() / 4])
    close([tally.episodes, tally.returns, tally.lengths, 4 * tally.costs[0]], [len(lengths), *[lengths.sum()] * 3])
    close(tally.extras, [transition.terminated.sum(), transition.extras[..., 1][valid].sum()])
    close(tally.extra_counts, [len(lengths), valid.sum()])
