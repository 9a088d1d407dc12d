"""No setting is accepted and then ignored, and what cannot work is refused.

Those that act outside an update are in test_learning_rounds, test_exploration and test_training.
"""

import jax
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.simulator import EnvSpec
from surefoot.envs.spaces import Space
from surefoot.maths.average import Average
from tests.algorithms.off_policy.learners import TINY, flat, learner_of, made, same, spec_of, updated
from tests.algorithms.off_policy.toys import Diary, train

SHARED = {"tau": 0.5, "learning_rate": 0.1, "critic_learning_rate": 0.1, "activation": "elu"}
ACTUALIZED = {"actualization_weight": 1, "actualization_rate": 0.2, "actualization_scale": 10}
CHANGES = [
    (sf.DDPG, {}, SHARED),
    (
        sf.TD3,
        {"policy_delay": 1},
        SHARED | {"policy_delay": 2, "target_noise": 0.01, "target_noise_clip": 0.01, "action_penalty": 100},
    ),
    (sf.TD3, {"policy_delay": 2, "delay_targets": True}, {"delay_targets": False}),
    (
        sf.TD3,
        {"policy_delay": 1, **ACTUALIZED},
        {"actualization_weight": 2, "actualization_rate": 0.5, "actualization_scale": 1},
    ),
    (sf.SAC, {}, SHARED | {"initial_temperature": 0.37, "target_entropy": 0.5, "target_update_interval": 2}),
    (sf.SAC, {"temperature": 0.5}, {"temperature": 0.1}),
    (sf.SAC, {"form": "value-network"}, {"temperature": 0.7, "tau": 0.5}),
    (sf.SAC, {"form": "deterministic"}, {"noise_std": 0.01}),
]


def outcome(algorithm):
    after = updated(algorithm, learner_of(algorithm))[0]
    return after.model, after.targets, after.actor_opt_state, after.critic_opt_state, after.extra_state


@pytest.mark.parametrize(("cls", "base", "changes"), CHANGES)
def test_each_setting_changes_the_update(cls, base, changes):
    before = outcome(cls(**TINY | base))
    assert [name for name, value in changes.items() if same(before, outcome(cls(**TINY | base | {name: value})))] == []


@pytest.mark.parametrize(
    "algorithm",
    [
        sf.DDPG(**TINY, cost_limit=(1, 2)),
        sf.TD3(**TINY, **ACTUALIZED, policy_delay=1),
        sf.SAC(**TINY),
        sf.SAC(**TINY, form="value-network"),
    ],
)
def test_a_schedule_that_has_run_out_holds_everything_that_is_learned(algorithm):
    def learned(learner):
        own = [getattr(learner.extra_state, name, None) for name in ("network", "log_temperature")]
        return flat((learner.model, learner.cost_critic, own))

    before = learner_of(algorithm)
    np.testing.assert_array_equal(learned(updated(algorithm, before, decay=0.0)[0]), learned(before))


@pytest.mark.parametrize("cls", [sf.DDPG, sf.SAC])
@pytest.mark.parametrize("normalise", [True, False])
def test_the_networks_have_the_form_that_is_asked_for(cls, normalise):
    algorithm = cls(hidden_sizes=(3, 5), normalise_observations=normalise, cost_limit=1)
    learner = jax.eval_shape(lambda: made(algorithm))
    for part in (learner.model.actor, *learner.model.critics, learner.cost_critic):
        assert [layer.bias.size for layer in part.network.hidden.layers] == [3, 5]
    assert (learner.model.normaliser.moments[0] is not None) == normalise


@pytest.mark.parametrize(("form", "limits"), [("modern", [-20, 2]), ("value-network", [-10, 5])])
def test_the_log_spread_of_sac_is_kept_in_its_range(form, limits):
    actor = jax.tree.map(lambda weight: 1e4 * weight, learner_of(sf.SAC(**TINY, form=form)).model.actor)
    log_std = np.asarray(actor((np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32) * 9,)).log_std)
    assert [log_std.min(), log_std.max()] == limits


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (sf.TD3, {"variant": "min"}, "actor-on-minimum"),
        (sf.TD3, {"target_noise": True}, "target_noise"),
        (sf.DDPG, {"top_reward_share": 0.6, "top_return_share": 0.5}, "more than a whole minibatch"),
        (sf.SAC, {"form": "deterministic", "temperature": 0.2}, "a form with entropy"),
        (sf.SAC, {"temperature": 0.2, "target_entropy": -1}, "temperature is learned"),
        (sf.SAC, {"form": "value-network", "target_entropy": -1}, "temperature is learned"),
    ],
)
def test_settings_that_make_no_sense_are_refused(cls, settings, message):
    with pytest.raises(sf.SurefootError, match=message):
        cls(**settings)


def test_an_entropy_that_no_bounded_policy_has_is_refused():
    with pytest.raises(sf.SurefootError, match=r"below 1\.39"):
        made(sf.SAC(target_entropy=1.4))


@pytest.mark.parametrize(("costs", "message"), [(0, "reported none"), (1, r"1 cost\(s\), but cost_limit has 2")])
def test_limits_need_a_cost_each(costs, message):
    algorithm = sf.SAC(**TINY, cost_limit=(1, 2))
    with pytest.raises(sf.SurefootError, match=message):
        jax.eval_shape(lambda: algorithm.init_learner(spec_of(costs=costs), jax.random.key(0)))


MIXED = spaces.Dict(arm=spaces.Box(-1, 1, (2,)), grip=spaces.MultiBinary(1))
UNBOUNDED = spaces.Box(np.float32([0, 0]), np.float32([1, np.inf]))


@pytest.mark.parametrize(
    ("cls", "actions", "reason", "also"),
    [
        *((cls, spaces.Discrete(3), "continuous actions", {"SAC"}) for cls in (sf.DDPG, sf.TD3)),
        *((cls, MIXED, r"action\.grip", set()) for cls in (sf.DDPG, sf.TD3)),
        (sf.SAC, MIXED, "all discrete or all continuous", set()),
        *((cls, UNBOUNDED, "both bounds", set()) for cls in (sf.DDPG, sf.TD3, sf.SAC)),
    ],
)
def test_other_actions_are_refused_with_the_names_of_methods_that_can_take_them(cls, actions, reason, also, tmp_path):
    env = Diary()
    env.action_space = actions
    with pytest.raises(sf.SurefootError, match=f"^{cls.__name__} .*{reason}") as refusal:
        train(cls(), env, out=tmp_path / "run")
    able = set(str(refusal.value).rstrip(".").split(": ")[-1].split(", "))
    assert able & {"PPO", "TRPO", "DDPG", "TD3", "SAC"} == {"PPO", "TRPO", *also}
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("least_spread", "divisor"), [(None, 0.0005), (0, 0.0003), (1, 1)])
def test_a_rare_event_is_scaled_by_its_range_unless_a_least_spread_is_given(least_spread, divisor):
    seen = np.where(np.arange(20).reshape(10, 2) < 2, 0.001, 0)
    normaliser = made(sf.SAC(least_spread=least_spread)).model.normaliser.including((seen,), Average(np.ones(10)))
    assert normaliser.divisor(0) == pytest.approx([divisor] * 2, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "relative"),
    [
        ({}, False),
        ({"hindsight": "future"}, True),
        ({"hindsight": "future", "relative_goals": False}, False),
        ({"relative_goals": True}, True),
    ],
)
def test_goals_are_relative_with_hindsight_unless_that_is_set(settings, relative):
    cell = spaces.Box(-1, 1, (2,))
    spec = EnvSpec(Space.of(spaces.Dict(achieved_goal=cell, desired_goal=cell), "observation"), spec_of().actions)
    learner = jax.eval_shape(lambda: sf.TD3(**settings).init_learner(spec, jax.random.key(0)))
    assert learner.model.details()["relative_goals"] is relative
