"""Environments as people wrap them for other libraries."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import surefoot as sf
from surefoot.envs.resolve import resolve
from tests.envs.driving import history, opened, source_of
from tests.runs.toys import train


class Ramp(gymnasium.Env):
    """Shows 100, 110, ... and pays 50 a step, for three steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([100]), {}

    def step(self, action):
        self.time += 1
        return np.float32([100 + 10 * self.time]), 50.0, False, self.time == 3, {}


def as_in_cleanrl(env):
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(env)))
    env = wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))


NORMALISED = {
    "outermost": lambda: lambda: wrappers.NormalizeObservation(wrappers.NormalizeReward(Ramp())),
    "inside": lambda: lambda: wrappers.TimeLimit(wrappers.NormalizeReward(wrappers.NormalizeObservation(Ramp())), 9),
    "clipped": lambda: lambda: as_in_cleanrl(Ramp()),
    "ClipReward": lambda: wrappers.ClipReward(wrappers.NormalizeReward(Ramp()), -10, 10),
    "instance": lambda: as_in_cleanrl(Ramp()),
    "each environment": lambda: SyncVectorEnv([lambda: as_in_cleanrl(Ramp())] * 2),
    "vector": lambda: wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(SyncVectorEnv([Ramp] * 2))),
}


@pytest.mark.parametrize("form", NORMALISED)
def test_normalising_wrappers_are_taken_off_with_the_clipping_that_follows_them(form):
    with opened(source_of(NORMALISED[form]())) as simulator:
        steps = history(simulator, 3)
    assert steps["successor0"][-3:, 0, 0].tolist() == [110, 120, 130]
    assert steps["reward"][-3:, 0].tolist() == [50] * 3


def test_an_instance_keeps_its_wrappers_and_a_function_sees_what_they_show():
    env, seen = as_in_cleanrl(Ramp()), []
    before = str(env)
    assert sf.evaluate(lambda observation: seen.append(observation) or 0, env, episodes=2).mean_return == 150
    assert str(env) == before
    assert np.abs(seen).max() <= 10


def test_what_was_written_for_normalised_numbers_and_cannot_be_dropped_is_refused():
    env = wrappers.NormalizeObservation(Ramp())
    with pytest.raises(sf.SurefootError, match="TransformObservation was written for the observations of Normalize"):
        source_of(wrappers.TransformObservation(env, np.tanh, None))


class Reusing(Ramp):
    def reset(self, *, seed=None, options=None):
        self.info = getattr(self, "info", {})
        self.info.clear()
        return super().reset()[0], self.info

    def step(self, action):
        return *super().step(action)[:4], self.info


@pytest.mark.parametrize(
    ("make", "message"),
    [(lambda: wrappers.NormalizeReward(Ramp()), "normalise their"), (Reusing, "reset writes over")],
)
def test_an_asynchronous_vector_that_would_be_misread_is_refused(make, message):
    env = AsyncVectorEnv([make], context="forkserver", autoreset_mode="SameStep")
    with pytest.raises(sf.SurefootError, match=message):
        source_of(env)
    env.close()


class Game(Ramp):
    """Three lives of `life` steps, each of which pays 4 in all."""

    def __init__(self, life):
        self.life = life

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 4 / self.life, self.time == 3 * self.life, False, {}


class EndsAtEachLife(gymnasium.Wrapper):
    over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (np.float32([0]), {})

    def step(self, action):
        observation, reward, self.over, truncated, info = self.env.step(action)
        return observation, np.sign(reward), self.unwrapped.time % self.unwrapped.life == 0, truncated, info


class ReportsByHand(Game):
    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"episode": {"r": 12}} if step[2] else {}


GAMES = {
    "short lives": lambda: EndsAtEachLife(wrappers.RecordEpisodeStatistics(Game(4))),
    "long lives": lambda: EndsAtEachLife(wrappers.RecordEpisodeStatistics(Game(16))),
    "by hand": lambda: EndsAtEachLife(ReportsByHand(4)),
    "vector": lambda: SyncVectorEnv([GAMES["short lives"]] * 2),
}


@pytest.mark.parametrize("form", GAMES)
def test_a_game_of_several_lives_is_reported_whole_and_in_its_own_points(form):
    run = train(sf.A2C(batch_steps=64, hidden_sizes=()), GAMES[form], steps=256, num_envs=2, eval_episodes=3)
    logged = run.metrics["episode_return"]
    assert set(logged[~np.isnan(logged)]) == {12}
    assert run.score.returns.tolist() == [12] * 3


class GivesUp(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, self.unwrapped.time == 2, truncated, info


@pytest.mark.parametrize("end", [GivesUp, lambda env: wrappers.TimeLimit(env, 2)])
def test_an_ending_that_the_recorder_never_hears_of_is_an_episode_all_the_same(end):
    score = sf.evaluate(lambda _: 0, lambda: end(wrappers.RecordEpisodeStatistics(Ramp())), episodes=2)
    assert (score.returns.tolist(), score.lengths.tolist()) == ([100, 100], [2, 2])


class Asked(Ramp):
    def action_masks(self):
        return np.arange(6) // 2 == self.time % 3

    def step(self, action):
        assert self.action_masks()[action]
        *step, _ = super().step(action)
        return *step, {"success": self.time == 3}


class Legal(Asked):
    action_masks = None

    def reset(self, **arguments):
        return super().reset()[0], {"legal_action_mask": Asked.action_masks(self)}

    def step(self, action):
        assert Asked.action_masks(self)[action]
        return *Ramp.step(self, action)[:4], {"legal_action_mask": Asked.action_masks(self), "success": 1.0}


@pytest.mark.parametrize(
    "env",
    [
        Asked,
        lambda: wrappers.TimeLimit(Asked(), 9),
        lambda: SyncVectorEnv([Asked] * 2, autoreset_mode="SameStep"),
        Legal,
    ],
    ids=["plain", "wrapped", "vector", "EnvPool's key"],
)
def test_masks_and_success_are_found_under_other_libraries_names(env):
    run = train(sf.A2C(batch_steps=64, hidden_sizes=()), env, steps=128, num_envs=2, eval_episodes=2)
    assert run.policy.model.spec.masked
    assert (run.metrics["success_rate"][-1], run.score.success_rate) == (1, 1)


def test_minigrid_is_found_by_name_and_its_fixed_mission_is_left_out():
    run = train(sf.A2C(batch_steps=64, hidden_sizes=()), "MiniGrid-Empty-5x5-v0", steps=64, num_envs=2)
    assert run.policy.act(gymnasium.make("MiniGrid-Empty-5x5-v0").reset()[0]) in range(7)


def test_a_text_that_varies_is_refused_with_the_wrapper_to_use():
    with pytest.raises(sf.SurefootError, match=r"'mission' is a text that varies.*DictObservationSpaceWrapper"):
        resolve("MiniGrid-GoToDoor-5x5-v0", {})


def test_the_tightest_time_limit_is_found_without_a_spec():
    assert source_of(wrappers.TimeLimit(wrappers.TimeLimit(Ramp(), 12_000), 13_000)).spec.max_episode_steps == 12_000


def test_a_teams_time_limit_is_found_a_level_down():
    from mpe2 import simple_spread_v4

    class Holder:
        def __init__(self):
            self.env = simple_spread_v4.parallel_env(max_cycles=7)

        def __getattr__(self, name):
            return (
                getattr(self.env, name)
                if name not in ("unwrapped", "max_cycles")
                else object.__getattribute__(self, name)
            )

    assert source_of(Holder).spec.max_episode_steps == 7


class Controller:
    """A pure integrator."""

    def __init__(self):
        self.total = 0

    def reset(self):
        self.total = 0

    def __call__(self, observation):
        self.total += 1
        return min(self.total, 5)


class PaysTheAction(Ramp):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(action), *rest


@pytest.mark.parametrize("controller", [Controller(), Controller().__call__], ids=["object", "method"])
def test_a_controller_is_reset_before_each_episode(controller):
    assert sf.evaluate(controller, PaysTheAction, episodes=3).returns.tolist() == [6, 6, 6]


def test_text_is_read_as_the_flag_or_number_that_the_environment_wants():
    lake = resolve("FrozenLake-v1", {"is_slippery": "false"})[1].factory().unwrapped
    assert len(lake.P[0][1]) == 1
    assert resolve("Pendulum-v1", {"g": "9.8"})[1].factory().unwrapped.g == 9.8
    assert resolve("surefoot/Pendulum", {"max_episode_steps": "20"})[1].spec.max_episode_steps == 20


@pytest.mark.parametrize(
    ("env", "kwargs"), [("FrozenLake-v1", {"is_slippery": "flase"}), ("Pendulum-v1", {"g": "9,8"})]
)
def test_text_that_cannot_be_read_so_is_refused(env, kwargs):
    with pytest.raises(sf.SurefootError, match=f"env_kwargs gives {next(iter(kwargs))} as"):
        resolve(env, kwargs)
