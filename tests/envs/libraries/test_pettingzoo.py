import numpy as np
import pytest
from mpe2 import simple_spread_v4

import surefoot as sf
from surefoot.envs.python.conventions import as_one
from surefoot.envs.team import OUTCOMES_KEY, team_of
from tests.envs.driving import history, opened, source_of
from tests.envs.team_toys import returns

SPREAD = "pettingzoo/mpe2.simple_spread_v4"


def rightwards(observations):
    return dict.fromkeys(observations, 2)


@pytest.mark.parametrize(
    ("name", "kwargs", "groups"),
    [
        ("simple_spread_v4", {}, [(3, 18, "Discrete(5)")]),
        ("simple_spread_v4", {"continuous_actions": True}, [(3, 18, "Box(0 to 1, shape (5,), float32)")]),
        ("simple_tag_v4", {}, [(3, 16, "Discrete(5)"), (1, 14, "Discrete(5)")]),
        ("simple_speaker_listener_v4", {}, [(1, 3, "Discrete(3)"), (1, 11, "Discrete(5)")]),
    ],
)
def test_an_episode_is_the_one_that_mpe2_plays(name, kwargs, groups):
    source = source_of(f"pettingzoo/mpe2.{name}", **kwargs)
    spec, env = source.spec, source.factory()
    found = [(own.size, own.spec.observations.leaves[0].size, str(own.spec.actions)) for own in team_of(spec).groups]
    assert (found, spec.max_episode_steps, spec.masked) == (groups, 25, False)
    spaces = spec.actions.to_gymnasium()
    spaces.seed(0)
    env.reset(seed=3)
    with opened(source, size=1, exact=True) as simulator:
        simulator.reset([3])
        records = simulator.records
        for step in range(1, 26):
            action = spaces.sample()
            observations, rewards, *_ = env.step(action)
            simulator.step([np.asarray(part)[None] for part in spec.actions.split(action)], np.ones(1, bool))
            successor = spec.observations.join([part[0] for part in records.successor])
            np.testing.assert_equal(successor["agents"], observations)
            assert records.agents[0].tolist() == [[rewards[agent] for agent in spec.agents], [0] * len(rewards)]
            assert records.reward[0] == pytest.approx(np.mean(list(rewards.values())))
            assert (records.terminated[0], records.truncated[0]) == (False, step == 25)


def test_spread_pays_each_agent_and_scores_their_mean():
    env = simple_spread_v4.parallel_env()
    joint, world = as_one(env), env.unwrapped.world
    joint.reset(seed=0)
    places = [(0, 0), (1, 0), (0, 1), (0, 0), (0.2, 0), (0, 0.5)]
    for entity, place in zip([*world.landmarks, *world.agents], places, strict=True):
        entity.state.p_pos = np.array(place, float)
    _, score, *_, info = joint.step(dict.fromkeys(joint.agents, 0))
    np.testing.assert_allclose(info[OUTCOMES_KEY][0], [-1.15, -1.15, -0.65])
    assert score == pytest.approx(-2.95 / 3)


@pytest.mark.exhaustive
def test_workers_play_what_this_process_does():
    source, tables = source_of("pettingzoo/mpe2.simple_tag_v4", max_cycles=3), []
    for workers in (0, 2):
        with opened(source, size=3, workers=workers) as simulator:
            tables.append(history(simulator, 7, action=[np.arange(3) + i % 2 for i in range(4)]))
    assert tables[0]["truncated"].sum() == 6
    for name in tables[0].dtype.names:
        np.testing.assert_array_equal(tables[0][name], tables[1][name])


def test_every_form_plays_alike_and_so_does_a_cycle_of_turns():
    forms = SPREAD, "mpe2.simple_spread_v4:parallel_env", simple_spread_v4.parallel_env(), simple_spread_v4.env
    first, *others = (returns(sf.evaluate(rightwards, form, episodes=2, workers=0)) for form in forms)
    assert others == [first] * 3
    assert len(set(first["agent_0"])) == 2


@pytest.mark.filterwarnings("ignore:The old environment creation API")
@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("classic.tictactoe_v3", {}, "In tictactoe_v3 the agents take turns.*cannot be made parallel"),
        ("mpe2.simple_spread_v3", {}, "Did you mean 'simple_spread_v4'"),
        ("classic.tictactoe_v9", {}, "Did you mean 'tictactoe_v3'"),
        ("mpe.simple_spread_v3", {}, "moved.*as in pettingzoo/mpe2.simple_spread_v4"),
        ("simple_spread_v4", {}, "as in pettingzoo/mpe2.simple_spread_v4"),
        ("classic/rsp-v2", {}, "Did you mean 'classic/rps-v2'"),
        ("classic", {}, "no environment named"),
        ("mpe2", {}, "no environment named"),
        ("utils", {}, "no environment named"),
        ("os", {}, "no environment named"),
        ("", {}, "no environment named"),
        ("mpe2.simple_spread_v4", {"cycles": 3}, "'cycles', which mpe2.simple_spread_v4 does not take"),
    ],
)
def test_mistakes_are_named(name, kwargs, words):
    with pytest.raises(sf.SurefootError, match=words):
        source_of(f"pettingzoo/{name}", **kwargs)


@pytest.mark.parametrize("name", ["classic/rps-v2", "pettingzoo/classic/rps"])
def test_the_ids_of_pettingzoos_registry_are_taken(name):
    assert source_of(name, max_cycles=3).spec.agents == ("player_0", "player_1")
