"""No setting is accepted and then ignored."""

import functools
import types

import jax
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

import surefoot as sf
from surefoot.algorithms.assisted.settings import ModelAssistance
from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.networks.network import OWN_NETWORKS
from surefoot.settings import settings_of
from surefoot.updates.schedule import Schedule
from tests.algorithms.on_policy.batches import flat, rollout_for, tiny
from tests.experience.walk import walk
from tests.maths.problems import close, quadratic

# (class, setting, two values, what it needs, which its help must then name)
CASES = [
    *(
        (sf.A2C, *case)
        for case in [
            ("gamma", (0.9, 0.5), {}),
            ("gae_lambda", (0.9, 0.5), {}),
            ("entropy_weight", (0, 0.1), {}),
            ("hidden_sizes", ((3,), (4,)), {}),
            ("activation", ("tanh", "relu"), {}),
            ("critic_hidden_sizes", (None, (4,)), {}),
            ("optimiser", ("adam", "sgd"), {}),
            ("recurrent", (False, True), {}),
            ("memory_size", (2, 3), {"recurrent": True}),
            ("sequence_length", (4, 3), {"recurrent": True}),
            ("normalise_observations", (True, False), {}),
            ("normalise_rewards", (True, False), {}),
            ("critic", (True, False), {}),
            ("critic_learning_rate", (1e-3, 0.1), {}),
            ("critic_epochs", (1, 2), {}),
            ("critic_penalty", (0, 0.1), {}),
            ("critic_optimiser", ("adam", "lbfgs"), {}),
            ("value_loss", ("plain", "huber"), {}),
            ("value_clip", (0.2, 0.1), {"value_loss": "clipped"}),
            ("minibatch_size", (None, 5), {}),
            ("max_gradient_norm", (0.5, 0.1), {}),
            ("learning_rate", (7e-4, 0.1), {}),
        ]
    ),
    (sf.PPO, "objective", ("clipped", "kl_penalty"), {}),
    (sf.PPO, "clip", (0.2, 0.1), {"objective": "clipped"}),
    (sf.PPO, "early_stop", (False, True), {}),
    (sf.PPO, "max_kl", (None, 0.1), {}),
    (sf.PPO, "max_kl", (0.01, 0.1), {"early_stop": True}),
    (sf.PPO, "epochs", (10, 2), {}),
    (sf.NPG, "max_kl", (0.01, 0.1), {}),
    (sf.NPG, "cg_steps", (10, 2), {}),
    (sf.NPG, "cg_damping", (0.1, 0.2), {}),
    (sf.NPG, "fisher_fraction", (1, 0.5), {}),
    (sf.NPG, "learning_rate", (None, 0.1), {}),
]
TESTED_OTHERWISE = {"batch_steps", "whole_episodes", "schedule", *OWN_NETWORKS, "initial_std", "episodic", "step_rule"}
TESTED_OTHERWISE |= {"share_encoder", "central_critic", "sharing", "reward"}


def live_program(function, *arguments):
    """The operations that the result depends on, as text."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return str(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


@functools.cache
def program(algorithm):
    key = jax.random.key(0)
    learner = jax.eval_shape(lambda: algorithm.init_learner(walk(), key))
    return live_program(lambda *given: algorithm.update(*given, key=key)[0].model, learner, rollout_for(learner.model))


@pytest.mark.parametrize(("cls", "name", "values", "needs"), CASES, ids=[f"{c[0].__name__}.{c[1]}" for c in CASES])
def test_a_setting_changes_the_update_or_its_help_says_when(cls, name, values, needs):
    first, second = (program(tiny(cls, **needs, **{name: value})) for value in values)
    assert first != second
    assert all(any(needed in only.when for only in settings_of(cls)[name].only) for needed in needs)


def test_every_setting_is_accounted_for():
    assisted = settings_of(ModelAssistance).keys()  # Tested there.
    for cls in (sf.VPG, sf.A2C, sf.PPO, sf.NPG, sf.TRPO):
        assert set(settings_of(cls)) <= TESTED_OTHERWISE | assisted | {case[1] for case in CASES}


@pytest.mark.parametrize(
    "cls", [sf.TrustRegion, sf.NormalisedGradient, sf.AdamDirection, sf.ExplicitFisher, sf.HessianNoise]
)
def test_every_setting_of_a_step_rule_changes_its_step(cls):
    def program_of(rule):
        return live_program(
            lambda at, state: rule.step(quadratic(at, at), state, jax.random.key(0))[0],
            np.ones(2),
            rule.init(np.ones(2)),
        )

    usual, others = program_of(cls()), {"accept": "ratio", "tries": 3}
    for name in settings_of(cls).keys() - {"nesterov"}:
        assert program_of(cls(**{name: others.get(name, 0.123)})) != usual, name
    if "nesterov" in settings_of(cls):
        assert program_of(cls(momentum=0.5, nesterov=True)) != program_of(cls(momentum=0.5))


def test_initial_std_and_encoder_reach_the_model():
    def doubling(space, *, key):
        return jax.tree_util.Partial(lambda x: jax.numpy.tile(x, 2))

    algorithm = tiny(sf.A2C, initial_std=0.5, encoder=doubling)
    close(jax.jit(lambda key: algorithm.init_learner(walk(), key).model.actor.log_std)(jax.random.key(0)), np.log(0.5))
    model = jax.eval_shape(lambda: algorithm.init_learner(walk(), jax.random.key(0))).model
    assert [part.network.hidden.layers[0].weight.shape for part in (model.actor, model.critic)] == [(4, 3)] * 2


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, (9, 0)), ({"whole_episodes": True}, (9, 5)), ({"critic": False}, (9, 5))]
)
def test_a_batch_is_rounded_up_and_without_a_critic_episodes_are_whole(settings, expected):
    assert sf.VPG(batch_steps=33, **settings).rollout_steps(walk()) == expected


def test_whole_episodes_are_refused_where_copies_cannot_wait():
    with pytest.raises(sf.SurefootError, match="factory of single environments"):
        sf.VPG(critic=False).rollout_steps(types.SimpleNamespace(can_pause=False, num_envs=2))


@pytest.mark.parametrize(
    ("decay", "expected"), [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0, 0]), ("cosine", [1, 0.853553, 0, 0])]
)
def test_schedules(decay, expected):
    close(jax.jit(Schedule.__call__)(Schedule(100, decay), np.array([0.0, 25, 100, 300])), expected)


def test_a_step_reads_the_schedule_at_the_steps_taken_before_it():
    class Listening(AbstractOnPolicy):
        def init_learner(self, envs, key):
            return self.make_learner(envs, lambda _: None, key)

        def update(self, learner, rollout, /, *, decay, key):
            return learner, {"decay": decay}

    algorithm, envs = tiny(Listening, schedule="linear", batch_steps=8), walk("categorical")
    with jax.enable_x64(False):
        start = jax.eval_shape(lambda: algorithm.init(envs, 32, jax.random.key(0)))
        start = jax.tree.map(lambda leaf: jax.numpy.zeros(leaf.shape, leaf.dtype), start)
        start = type(start)(start.learner, start.stream, Schedule(32, start.schedule.decay), start.key)
        run = jax.jit(lambda state: jax.lax.scan(lambda state, _: algorithm.step(envs, state), state, length=3)[1])
        metrics = run(start)
    close(flat((metrics.values["decay"], metrics.tally.steps)), [1, 0.75, 0.5, 8, 8, 8])
