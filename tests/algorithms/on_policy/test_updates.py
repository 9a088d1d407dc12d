"""Each algorithm's pure update, fed a rollout."""

import dataclasses

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot import trees
from surefoot.algorithms.on_policy.ppo import adapted_kl_weight
from surefoot.updates.policy_gradient import clipped_objective
from tests.algorithms.on_policy.batches import (
    changed,
    flat,
    gain_and_kl,
    learner_for,
    rollout_for,
    slow_advantages,
    standardised,
    textbook,
    tiny,
    update,
)
from tests.experience.walk import walk
from tests.maths.problems import close, identical
from tests.runs.test_stages import staged

COMMON = {"gamma": 0.9, "gae_lambda": 0.8, "entropy_weight": 0.05, "max_gradient_norm": None}
SOLVED = {"cg_steps": 100, "cg_damping": 0.1, "max_kl": 0.01, "fisher_fraction": 1.0}
ALGORITHMS = {
    "vpg": tiny(sf.VPG, **COMMON, learning_rate=0.01),
    "a2c": tiny(sf.A2C, **COMMON, learning_rate=0.01),
    "ppo": tiny(sf.PPO, **COMMON, learning_rate=0.01, epochs=1),
    "npg": tiny(sf.NPG, **COMMON, **SOLVED),
    "trpo": tiny(sf.TRPO, **COMMON, **SOLVED),
    "no critic": tiny(sf.VPG, **COMMON, learning_rate=0.01, critic=False),
}


def prepared(algorithm, kind="gaussian"):
    learner = learner_for(algorithm, kind)
    return learner, rollout_for(learner.model)


def advantages(learner, rollout):
    model = learner.model
    return standardised(
        slow_advantages(model, rollout, 0.9, 1.0 if model.critic is None else 0.8), rollout.transition.valid
    )


def movement(before, after):
    return flat(after.model.actor) - flat(before.model.actor)


@pytest.mark.parametrize("name", ["vpg", "a2c", "ppo", "no critic"])
def test_the_first_gradient_is_g_and_adam_goes_up_it_once(name):
    learner, rollout = prepared(ALGORITHMS[name])
    gradient = np.asarray(textbook(learner.model, rollout, advantages(learner, rollout), 0.05)[0])
    after, values = update(ALGORITHMS[name], learner, rollout)
    moments = getattr(after.opt_state, "opt_state", after.opt_state)
    assert moments.count == 1
    close(-10 * flat(moments.mu), gradient, 1e-10)
    close(movement(learner, after), 0.01 * np.sign(gradient))
    if name == "ppo":  # ρ = 1, though the normaliser moves in this update.
        close([values["kl"], values["clip_fraction"], values["policy_loss"]], 0, 1e-12)


@pytest.mark.parametrize("name", ["npg", "trpo"])
def test_the_step_is_the_natural_one_and_its_report_is_true(name):
    learner, rollout = prepared(ALGORITHMS[name])
    advantage = advantages(learner, rollout)
    gradient, fisher = jax.device_get(textbook(learner.model, rollout, advantage, 0.05))
    x = np.linalg.solve(fisher + 0.1 * np.eye(len(fisher)), gradient)
    after, values = update(ALGORITHMS[name], learner, rollout)
    step = 0.8 ** values.get("backtracks", 0) * np.sqrt(0.02 / (gradient @ x)) * x
    close(movement(learner, after), step, 1e-8)
    close(
        [values["gain"], values["kl"]], gain_and_kl(learner.model, after.model.actor, rollout, advantage, 0.05), 1e-10
    )
    close([values["expected_gain"], values["gradient_norm"]], [gradient @ step, np.linalg.norm(gradient)], 1e-8)


def test_trpo_keeps_its_bound_where_the_natural_step_breaks_it():
    learner, backtracks = learner_for(ALGORITHMS["trpo"]), 0
    for seed in range(10):
        rollout = rollout_for(learner.model, seed)
        after, values = update(ALGORITHMS["trpo"], learner, rollout, decay=50.0)
        gain, kl = gain_and_kl(learner.model, after.model.actor, rollout, advantages(learner, rollout), 0.05)
        assert gain > 0 and 0 < kl <= 0.5
        learner, backtracks = after, backtracks + values["backtracks"]
    assert backtracks > 0


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_schedule_scales_rates_and_the_kl_limit(name):
    learner, rollout = prepared(ALGORITHMS[name])
    none, small, large = (update(ALGORITHMS[name], learner, rollout, decay)[0] for decay in (0.0, 0.01, 0.04))
    assert identical(none.model.actor, learner.model.actor)
    close(movement(learner, large), (2 if name in ("npg", "trpo") else 4) * movement(learner, small), 1e-12)
    if learner.model.critic is not None:
        changes = [flat(after.model.critic) - flat(none.model.critic) for after in (small, large)]
        assert changes[0].any()
        close(changes[1], 4 * changes[0], 1e-12)


MINIBATCHED = tiny(
    sf.PPO, objective="kl_penalty", epochs=2, minibatch_size=8, recurrent=True, learning_rate=0.01, max_kl=0.01
)


@pytest.mark.parametrize("name", [*ALGORITHMS, "minibatched"])
def test_steps_that_are_not_valid_change_nothing(name):
    algorithm = ALGORITHMS.get(name, MINIBATCHED)
    learner, rollout = prepared(algorithm)
    valid = rollout.transition.valid
    spoiled = trees.select(valid, rollout, changed(rollout_for(learner.model, seed=1, spread=1e6), valid=valid))
    clean, dirty = (update(algorithm, learner, given) for given in (rollout, spoiled))
    close(
        flat((dirty[0].model, dirty[0].opt_state, dirty[1])),
        flat((clean[0].model, clean[0].opt_state, clean[1])),
        0,
    )

    learner = clean[0]  # Now there is momentum.
    after, values = update(algorithm, learner, changed(spoiled, valid=np.zeros_like(valid)))
    assert identical((after.model, after.opt_state), (learner.model, learner.opt_state))
    assert np.isfinite(flat(values)).all()


def test_the_normaliser_takes_in_the_valid_observations():
    learner, rollout = prepared(ALGORITHMS["vpg"])
    (moments,) = update(ALGORITHMS["vpg"], learner, rollout)[0].model.normaliser.moments
    seen = rollout.view.observation[0][rollout.transition.valid]
    close(moments.mean, (0.7 * 0.7 + seen.sum(axis=0)) / (0.7 + len(seen)), 1e-12)


@pytest.mark.parametrize(
    "algorithm",
    [
        tiny(sf.A2C, critic_optimiser="lbfgs", critic_epochs=3),
        tiny(sf.TRPO),
        tiny(sf.NPG),
        tiny(sf.PPO, minibatch_size=5),
        tiny(sf.PPO, objective="kl_penalty", minibatch_size=5),
    ],
    ids=["a2c with l-bfgs", "trpo", "npg", "ppo", "ppo with a penalty"],
)
def test_zero_rewards_leave_the_actor_bit_for_bit_in_float32(algorithm):
    with jax.enable_x64(False):
        learner, rollout = prepared(algorithm, "masked")
        blank = jax.tree.map(np.zeros_like, learner.model.critic)
        after = learner = dataclasses.replace(learner, model=dataclasses.replace(learner.model, critic=blank))
        for _ in range(2):
            after, values = update(algorithm, after, changed(rollout, reward=0 * rollout.transition.reward))
    assert identical(after.model.actor, learner.model.actor)
    assert np.isfinite(flat((after, values))).all()
    assert (values.get("kl_weight", 1), values.get("critic_rollbacks", 0)) == (1, 0)


@pytest.mark.parametrize("rule", ["normalised_gradient", "adam_direction", "explicit_fisher", "hessian_noise"])
def test_the_other_rules_improve_a_real_actor_in_float32(rule):
    algorithm = tiny(sf.TRPO, **COMMON, step_rule=rule, critic=False, max_kl=0.001)
    with jax.enable_x64(False):
        learner, rollout = prepared(algorithm)
        after, values = update(algorithm, learner, rollout, decay=0.1)
    assert not trees.changed_form(learner, after)
    assert values["gain"] > 0
    assert (after.model.actor.log_std != learner.model.actor.log_std).all()
    assert movement(learner, after) @ textbook(learner.model, rollout, advantages(learner, rollout), 0.05)[0] > 0
    if "backtracks" in values:
        assert 0 < values["kl"] <= 1e-4


def test_an_update_split_over_two_cores_is_the_same_update():
    algorithm = dataclasses.replace(ALGORITHMS["a2c"], batch_steps=2**20)
    learner, rollout = prepared(algorithm)
    stages = staged(lambda *given: algorithm.update(*given, key=jax.random.key(0)), learner, rollout)
    close(flat(stages(learner, rollout)), flat(update(ALGORITHMS["a2c"], learner, rollout)), 1e-12)


def test_the_clipped_objective():
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(clipped_objective), (0, 0, None)))(
        np.array([1.5, 0.5, 1.5, 0.5]), np.array([1.0, 1, -1, -1]), 0.2
    )
    close([values, slopes], [[1.2, 0.5, -1.5, -0.8], [0, 1, -1, 0]])


def test_ppo_holds_the_old_policy_fixed_and_an_early_stop_freezes_the_moments():
    algorithm = tiny(sf.PPO, **COMMON, learning_rate=0.01, epochs=80, early_stop=True, max_kl=0.01)
    learner, rollout = prepared(algorithm)
    after, values = update(algorithm, learner, rollout)
    assert 1 < values["actor_steps"] == after.opt_state.opt_state.count < 80
    assert 0 < values["kl"] <= 0.012
    assert update(algorithm, learner, rollout, decay=1e-4)[1]["actor_steps"] == 80

    once, _ = update(ALGORITHMS["ppo"], learner, rollout, decay=50.0)
    stopped, values = update(algorithm, learner, rollout, decay=50.0)
    assert values["actor_steps"] == 1
    close(flat(stopped), flat(once), 1e-12)


def test_the_penalty_doubles_halves_and_stays_in_range():
    weights, kls = np.array([(1, 0.0151), (1, 0.0149), (1, 0.0067), (1, 0.0066), (1e-4, 0), (1e4, 1)]).T
    close(jax.jit(adapted_kl_weight)(weights, kls, 0.01), [2, 1, 1, 0.5, 1e-4, 1e4])


def test_the_penalty_holds_the_policy_back_and_adapts_to_the_exact_kl():
    learner, rollout = prepared(MINIBATCHED)

    def with_weight(weight, decay):
        optimiser = dataclasses.replace(learner.opt_state, kl_weight=np.array(weight))
        after, values = update(MINIBATCHED, dataclasses.replace(learner, opt_state=optimiser), rollout, decay)
        close(values["kl"], gain_and_kl(learner.model, after.model.actor, rollout, rollout.transition.reward)[1], 1e-12)
        return values["kl"], after.opt_state.kl_weight

    assert [with_weight(1.0, decay)[1] for decay in (1e-3, 10.0)] == [0.5, 2]
    assert with_weight(1000.0, 1.0)[0] < with_weight(0.001, 1.0)[0] / 3


def test_episodic_npg_steps_along_the_return_less_the_old_baseline():
    algorithm = tiny(sf.NPG, **COMMON | {"entropy_weight": 0}, **SOLVED, episodic=True)
    learner, rollout = prepared(algorithm)
    episode = np.zeros((6, 4), bool)
    episode[:, 0] = True
    last = episode & (np.arange(6)[:, None] == 5)
    # The episode went far better than the critic expected. Centring its advantages would erase that.
    rollout = changed(rollout, valid=episode, terminated=last, truncated=~episode, reward=10.0 * last)
    gradient, fisher = jax.device_get(
        textbook(learner.model, rollout, slow_advantages(learner.model, rollout, 0.9, 1.0), 0.0)
    )
    x = np.linalg.solve(fisher + 0.1 * np.eye(len(fisher)), gradient)
    assert (algorithm.default_num_envs(walk().spec), algorithm.rollout_steps(walk())) == (1, (1, 5))
    close(movement(learner, update(algorithm, learner, rollout)[0]), np.sqrt(0.02 / (gradient @ x)) * x, 1e-8)


class Uphill:
    """A rule that is not one of ours, nor a settings class."""

    def init(self, params):
        return np.zeros((), int)

    def step(self, problem, state, key):
        return problem.params + 0.01 * problem.gradient, state + 1, {"calls": state + 1}


def test_a_users_own_rule_drops_into_trpo():
    algorithm = tiny(sf.TRPO, **COMMON, step_rule=Uphill())
    learner, rollout = prepared(algorithm)
    advantage = advantages(learner, rollout)
    after, values = update(algorithm, learner, rollout)
    close(movement(learner, after), 0.01 * textbook(learner.model, rollout, advantage, 0.05)[0], 1e-12)
    close(
        [values["gain"], values["kl"]], gain_and_kl(learner.model, after.model.actor, rollout, advantage, 0.05), 1e-12
    )
    assert after.opt_state == values["calls"] == 1


@pytest.mark.parametrize("returns", [lambda at: at, lambda at: (at, None, None), lambda at: (at[1:], None, {})])
def test_a_rule_that_returns_the_wrong_thing_is_told_so(returns):
    class Careless(Uphill):
        def step(self, problem, state, key):
            return returns(problem.params)

    algorithm = tiny(sf.TRPO, step_rule=Careless())
    with pytest.raises(sf.SurefootError, match=r"Careless\.step must return"):
        update(algorithm, *prepared(ALGORITHMS["trpo"]))


def test_an_explicit_fisher_that_is_too_large_is_refused_at_the_start():
    with pytest.raises(sf.SurefootError, match=r"for 67,076 parameters.*Use smaller hidden_sizes"):
        learner_for(sf.TRPO(step_rule="explicit_fisher", hidden_sizes=(256, 256)))
