import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.envs.team import team_of
from tests.envs.driving import history, opened, source_of
from tests.envs.team_toys import JaxShifts, Shifts, Unequal, altered, obedient, returns

BOTH = pytest.mark.parametrize("kind", [Shifts, JaxShifts])
JOINING = {"first": (0, 3), "joiner": (2, 6)}


def played(env, calls=5, **kwargs):
    """One environment's records after a reset and each step, and its team's observations and successors."""
    source = source_of(env, **kwargs)
    with opened(source, size=1) as simulator:
        table = history(simulator, calls, action=[np.zeros(1, int)] * len(source.spec.agents))[:, 0]
    space = source.spec.observations
    roles = "observation", "successor"
    return table, *(space.join([table[f"{role}{i}"] for i in range(len(space.leaves))]) for role in roles)


def score(env, **kwargs):
    return sf.evaluate(obedient, env, episodes=2, workers=0, env_kwargs=kwargs)


@BOTH
def test_a_leaver_keeps_its_last_step_and_the_episode_goes_on(kind):
    table, seen, successor = played(kind, shifts={"zed": (0, 3), "abe": (0, 5)})
    assert seen["present"].T.tolist() == [[1, 1, 1, 0, 0, 1], [1] * 6]
    rewards, ended = table["agents"][1:].transpose(1, 2, 0).tolist()
    assert rewards == [[1, 1, 1, 0, 0], [1] * 5]
    assert ended == [[0, 0, 1, 0, 0], [0, 0, 0, 0, 1]]
    assert table["reward"][1:].tolist() == [1, 1, 1, 0.5, 0.5]
    assert (table["terminated"][1:].tolist(), table["truncated"].any()) == ([0, 0, 0, 0, 1], False)
    assert successor["agents"]["zed"][1:, 0].tolist() == [1, 2, 3, 0, 0]


@BOTH
def test_an_agent_that_is_cut_off_has_not_terminated(kind):
    table, _, successor = played(kind, cut=("late",))
    assert table["agents"][1:, 1].sum(axis=0).tolist() == [1, 0]
    assert (table["truncated"][1:].tolist(), table["terminated"].any()) == ([0, 0, 0, 0, 1], False)
    assert successor["agents"]["late"][-1] == 5


def test_a_compiled_time_limit_terminates_nobody():
    table, *_ = played(type("Limited", (JaxShifts,), {"max_episode_steps": 3}), calls=3)
    assert table["agents"][1:, 1].sum(axis=0).tolist() == [1, 0]
    assert (table["truncated"][1:].tolist(), table["terminated"].any()) == ([0, 0, 1], False)


@pytest.mark.parametrize("habit", ["padded", "lingering"])
def test_what_is_said_of_the_absent_is_ignored(habit):
    assert returns(score(Shifts, **{habit: True})) == {"early": [2, 2], "late": [5, 5]}


def test_a_joiner_is_not_paid_for_the_step_before_it_acts():
    table, seen, _ = played(Shifts, calls=6, shifts=JOINING)
    assert seen["present"][:-1].T.tolist() == [[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1]]
    assert table["agents"][1:, 0].tolist() == seen["present"][:-1].tolist()


def test_a_joiner_may_bring_the_only_mask():
    class Late(Shifts):
        def show(self, agents):
            observations, infos = super().show(agents)
            return observations, infos | {"joiner": {"action_mask": [0, 0, 1]}}

        def step(self, actions):
            assert actions.get("joiner", 2) == 2
            return super().step(actions)

    assert returns(score(Late, shifts={"first": (0, 10), "joiner": (9, 12)})) == {"first": [10, 10], "joiner": [3, 3]}


@pytest.mark.parametrize(
    ("kind", "masks"), [(Shifts, "info"), (Shifts, "observation"), (JaxShifts, "method"), (JaxShifts, "observation")]
)
def test_each_mask_reaches_its_own_agent(kind, masks):
    # As text, 10 comes before 2.
    kwargs = {"shifts": {2: (0, 2), 10: (0, 5)}, "masks": masks}
    assert source_of(kind, **kwargs).spec.masked
    assert returns(score(kind, **kwargs)) == {2: [2, 2], 10: [5, 5]}


def test_a_leaver_may_have_no_choice_in_part_of_its_action():
    class Pairs(Shifts):
        def action_space(self, agent):
            return spaces.MultiDiscrete([2, 2])

        def show(self, agents):
            masks = {agent: {"action_mask": [1, 0, agent in self.working(), 0]} for agent in agents}
            return super().show(agents)[0], masks

    assert sf.evaluate(lambda seen: dict.fromkeys(seen, (0, 0)), Pairs(), episodes=1).lengths == 5


@pytest.mark.parametrize(("kind", "where"), [(Shifts, "top"), (Shifts, "each"), (JaxShifts, "top")])
def test_a_team_reward_is_the_score_and_counts_once(kind, where):
    result = score(kind, team_reward=where)
    assert (result.returns.tolist(), returns(result)) == ([50, 50], {"early": [2, 2], "late": [5, 5]})


def test_extra_keys_are_not_agents():
    env = altered(Shifts, "show", lambda _, shown: (shown[0] | {"common": "text"}, shown[1] | {"wind": 3.0}))
    with opened(source_of(env, ("wind",)), size=1) as simulator:
        assert history(simulator, 1, action=[np.zeros(1, int)] * 2)["extras"][1, 0, 1] == 3


def test_only_agents_with_the_same_spaces_share_a_group():
    assert [group.slots for group in team_of(source_of(Unequal).spec).groups] == [(0,), (1,)]
    assert [group.slots for group in team_of(source_of(Shifts).spec).groups] == [(0, 1)]


def stepping(position, change):
    return altered(Shifts, "step", lambda env, old: (*old[:position], change(env, old[position]), *old[position + 1 :]))


def outcome(**changes):
    return altered(JaxShifts, "step", lambda _, old: (old[0], old[1]._replace(**changes)))


MISTAKES = {
    "'erly', which is not one of its agents. Did you mean 'early'": stepping(1, lambda *_: {"erly": 1.0}),
    "reward must be one number": stepping(1, lambda *_: {"early": [1.0, 2.0]}),
    "reward is NaN": stepping(1, lambda *_: {"early": np.nan}),
    "each a dict by agent": stepping(2, lambda *_: False),
    "no observation for 'late'": stepping(0, lambda _, old: old | {"late": None}),
    "'team_reward'. at some steps": stepping(4, lambda env, old: old | {"team_reward": 1.0} if env.time == 5 else old),
    "'late' an action mask with some": stepping(4, lambda _, old: old | {"late": {"action_mask": [1, 1, 0]}}),
    "every name a string or every name an int": lambda: Shifts({"one": (0, 1), 2: (0, 1)}),
    "no agents after reset": lambda: Shifts({"one": (1, 2)}),
    "no possible_agents": altered(Shifts, "__init__", lambda env, _: delattr(env, "possible_agents")),
    r"reward lacks \['late'\]": outcome(reward={"early": 1.0}),
    "one number for each agent": outcome(reward=np.ones(2)),
    "not a dict by agent": outcome(info={"team_reward": {"early": 1.0, "late": 1.0}}),
    r"observation of late has shape \(\)": outcome(observation={"early": np.zeros(1), "late": 0.0}),
    "action mask is a dict by agent": altered(JaxShifts, "action_mask", lambda *_: jnp.ones((2, 3), bool)),
    "a space for each of": altered(JaxShifts, "__init__", lambda env, _: setattr(env, "action_space", None)),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_are_named(words):
    with pytest.raises(sf.SurefootError, match=words):
        score(MISTAKES[words])
