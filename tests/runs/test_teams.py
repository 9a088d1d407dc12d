import csv
import functools

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import ActionStd
from surefoot.networks.team import TeamModel
from tests.envs.driving import source_of
from tests.envs.team_toys import Shifts, Unequal, obedient, returns

SEEN = {"early": np.float32([0.1, 0.2, 0.3]), "late": np.float32([0.5, 0.4, 0.3, 0.2, 0.1])}
NUMBERED = {"shifts": {2: (0, 2), 10: (0, 5)}, "masks": "info"}


def untrained(env, **kwargs):
    spec = source_of(env, **kwargs).spec
    make = functools.partial(
        TeamModel.make, spec, Architecture((4,)), ActionStd(std=0.2), "trunk", key=jax.random.key(0)
    )
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(functools.partial(make, normalise_observations=False))
    return Policy(jax.tree.map(lambda part: random.normal(size=part.shape).astype(part.dtype), shapes))


@pytest.fixture(scope="module")
def numbered():
    return untrained(Shifts, **NUMBERED)


@pytest.fixture(scope="module")
def run():
    algorithm = sf.MADDPG(hidden_sizes=(4,), batch_steps=10, warmup_steps=10, minibatch_size=4, updates_per_step=0.1)
    options = {"num_envs": 1, "workers": 0, "eval_every": 10, "eval_episodes": 1, "progress": False}
    return sf.train(algorithm, Unequal, steps=30, **options)


def test_unequal_agents_that_leave_train_and_the_log_has_each_return(run):
    for prefix in ("episode_return", "eval_return"):
        logged = [set(run.metrics[prefix + suffix]) for suffix in ("", "_early", "_late")]
        assert logged == [{3.5}, {2}, {5}]
    assert returns(run.score) == {"early": [2], "late": [5]}


def test_an_agent_acts_alike_whoever_else_is_present(run):
    both = run.policy.act(SEEN)
    assert {agent: action.shape for agent, action in both.items()} == {"early": (1,), "late": (2,)}
    np.testing.assert_equal(run.policy.act(dict(reversed(SEEN.items()))), both)
    for agent, observation in SEEN.items():
        np.testing.assert_equal(run.policy.act({agent: observation}), {agent: both[agent]})
    assert run.policy.act({}) == {}


def test_a_batch_is_its_rows(run):
    rows = np.stack([SEEN["late"], -SEEN["late"], 3 * SEEN["late"]])
    expected = [run.policy.act({"late": row})["late"] for row in rows]
    np.testing.assert_allclose(run.policy.act({"late": rows})["late"], expected, rtol=1e-6)
    assert len(np.unique(expected)) == 6


def test_a_seed_fixes_what_a_team_samples(run):
    first, again, other = (run.policy.start(seed=seed).act(SEEN, deterministic=False)["late"] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    ("observation", "mask", "words"),
    [
        (SEEN["late"], None, "dict by agent.*ndarray"),
        ((SEEN, {}), None, "dict by agent.*tuple"),
        ({"erly": SEEN["early"]}, None, "Did you mean 'early'"),
        ({"early": SEEN["late"]}, None, r"early has shape \(5,\)"),
        ({"early": [[1, 2, 3], [1]]}, None, "early must be an array"),
        ({"early": None}, None, "early must be an array"),
        (SEEN | {"late": np.zeros((2, 5))}, None, r"late has shape \(2, 5\)"),
        ({"early": [0, np.nan, 0]}, None, "early holds NaN"),
        (SEEN, [1, 0], "action_mask is a dict by agent"),
    ],
)
def test_bad_input_is_named(run, observation, mask, words):
    with pytest.raises(sf.SurefootError, match=words):
        run.policy.act(observation, action_mask=mask)


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_team_obeys_its_masks(numbered, deterministic):
    score = sf.evaluate(numbered, Shifts, env_kwargs=NUMBERED, episodes=3, workers=0, deterministic=deterministic)
    assert returns(score) == {2: [2] * 3, 10: [5] * 3}
    action = numbered.act({10: np.zeros((3, 1))}, action_mask={10: np.eye(3)[::-1]}, deterministic=deterministic)
    np.testing.assert_equal(action, {10: [2, 1, 0]})


def test_a_missing_or_empty_mask_is_noticed(numbered):
    with pytest.warns(UserWarning, match="trained with action masks") as caught:
        numbered.act({2: [0.0]})
    assert caught[0].filename == __file__
    with pytest.raises(sf.SurefootError, match="allows nothing"):
        numbered.act({2: [0.0]}, action_mask={2: [0, 0, 0]})


def test_a_mask_is_found_in_the_observation():
    action = untrained(Shifts, masks="observation").act(
        {"late": {"observation": np.zeros((3, 1)), "action_mask": np.eye(3)}}
    )
    np.testing.assert_equal(action, {"late": [0, 1, 2]})


def test_a_saved_team_is_the_same_team(run, numbered, tmp_path):
    for policy, seen, mask in ((run.policy, SEEN, None), (numbered, {10: [0.5]}, {10: [0, 1, 1]})):
        sf.save(policy, tmp_path / "team.safetensors")
        loaded = sf.load(tmp_path / "team.safetensors")
        assert loaded == policy
        np.testing.assert_equal(loaded.act(seen, action_mask=mask), policy.act(seen, action_mask=mask))


def test_a_team_is_refused_other_agents(run):
    with pytest.raises(sf.SurefootError, match="same spaces"):
        sf.evaluate(run.policy, Shifts)


def test_a_function_is_shown_only_those_present():
    shown = []

    def controller(observations):
        shown.append({agent: own.item() for agent, own in observations.items()})
        return {"early": 0, "late": 1}

    sf.evaluate(controller, Shifts({"early": (0, 2), "late": (1, 3)}), episodes=1)
    assert shown == [{"early": 0}, {"early": 1, "late": 1}, {"late": 2}]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ([0, 0], "action is a dict by agent"),
        ({"early": 0}, r"no action for \['late'\]"),
        ({"early": 0, "lat": 0}, "Did you mean 'late'"),
        ({"early": 0, "late": 3}, "returned 3 as the action.late"),
    ],
)
def test_a_function_s_mistakes_are_named(action, words):
    with pytest.raises(sf.SurefootError, match=words):
        sf.evaluate(lambda _: action, Shifts())


def test_a_trace_has_each_reward_and_no_action_for_the_absent(tmp_path):
    sf.evaluate(obedient, Shifts(**NUMBERED), episodes=1, trace=tmp_path / "trace.csv")
    with (tmp_path / "trace.csv").open() as file:
        columns = {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}
    assert columns["action.2"] == ["0", "1", "", "", ""]
    assert columns["action.10"] == ["1", "2", "0", "1", "2"]
    assert columns["observation.agents.2.0"] == ["0.0", "1.0", "", "", ""]
    assert columns["observation.present.0"] == ["1", "1", "0", "0", "0"]
    assert [sum(map(float, columns[name])) for name in ("reward", "reward.2", "reward.10")] == [3.5, 2, 5]


@pytest.mark.parametrize(
    ("algorithm", "env", "words"),
    [
        ("sac", Unequal, r"SAC trains one agent.*team of 2.*: .*PPO.*MADDPG, MATD3, MERL\.$"),
        ("cmaes", Shifts, r"CMAES trains one agent.*: .*PPO.*MADDPG, MATD3(, MERL)?\.$"),
        ("maddpg", "CartPole-v1", r"MADDPG trains a team.*single agent.*PPO.*CMAES, ARS, PicCoLO\.$"),
        ("merl", "surefoot/Pendulum", r"MERL trains a team.*SAC, CMAES, ARS, PicCoLO\.$"),
    ],
)
def test_a_method_of_the_wrong_kind_names_those_that_fit(algorithm, env, words):
    with pytest.raises(sf.SurefootError, match=words):
        sf.train(algorithm, env, progress=False)
