"""What every adapter must deliver, in every form in which an environment can be given."""

import contextlib
import multiprocessing
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import surefoot as sf
from surefoot.maths.returns import gae
from tests.envs import jax_toys, toys
from tests.envs.driving import history, opened, pairs, real_steps, rollouts, source_of, train_briefly

multiprocessing.set_forkserver_preload(["gymnasium", "pytest"])

RICH = {"masked": True, "reuse": True}
FORMS = {
    "class": lambda: (toys.Counter, RICH),
    "factory": lambda: (partial(toys.Counter, **RICH), {}),
    "lambda": lambda: (lambda: toys.Counter(**RICH), {}),
    "reference": lambda: ("tests.envs.toys:Counter", RICH),
    "instance": lambda: (toys.Counter(**RICH), {}),
    "six values": lambda: (toys.Counter, {**RICH, "six": True}),
    "workers": lambda: (lambda: toys.Counter(**RICH), {}),
    "vector factory": lambda: (lambda: toys.vector("SameStep", RICH, RICH), {}),
    "six-value vector class": lambda: (toys.SixValueVector, {}),
    **{f"sync {mode}": lambda mode=mode: (toys.vector(mode, RICH, RICH, copy=False), {}) for mode in toys.MODES},
    **{
        f"async {mode}": lambda mode=mode: (
            toys.vector(mode, *[{"masked": True, "reuse": mode != "SameStep"}] * 2, asynchronous=True, copy=False),
            {},
        )
        for mode in toys.MODES
    },
    "compiled": lambda: (jax_toys.Counter, {"masked": True}),
}


@pytest.fixture(scope="module", params=FORMS)
def played(request):
    """A form's name, its spec and six calls' records, taken after a reset at the very end of an episode."""
    env, kwargs = FORMS[request.param]()
    with contextlib.ExitStack() as stack:
        if request.param.startswith("async"):
            stack.callback(env.close)
        source = source_of(env, ("t", "absent"), **kwargs)
        simulator = stack.enter_context(opened(source, workers=2 * (request.param == "workers")))
        history(simulator, 2)
        tables = history(simulator, 6)
        simulator.close()  # And again on leaving, which must be harmless.
    return request.param, source.spec, tables


def test_the_counter_gives_the_same_real_transitions(played):
    form, _, tables = played
    assert tables["valid"][1].all()
    for copy in range(tables.shape[1]):
        found = pairs(tables, copy)[:4]
        first, second = (found[0][0], found[2][0]) if form == "compiled" else (0, 10)
        assert found == [(first, first + 1), (first + 1, first + 2), (second, second + 1), (second + 1, second + 2)]
        assert first != second
        _, steps = real_steps(tables, copy)
        assert steps["reward"][:4].tolist() == [1, 1, 1, 1]
        assert steps["terminated"][:4].tolist() == [False, True, False, True]
        assert not steps["truncated"].any()


def test_costs_success_and_logged_keys_include_the_last_step(played):
    _, spec, tables = played
    _, steps = real_steps(tables, 0)
    assert spec.num_costs == 1
    assert steps["costs"][:4, 0].tolist() == [0.5] * 4
    np.testing.assert_array_equal(steps["extras"][:4], [[0, 1, np.nan], [1, 2, np.nan]] * 2)


def test_a_mask_belongs_to_its_observation(played):
    form, spec, tables = played
    assert spec.masked == (form != "six-value vector class")
    if spec.masked:
        t = tables["observation0"][..., 0].astype(int) % 10
        assert (t == 2).any() == form.endswith("NextStep")
        np.testing.assert_array_equal(tables["mask"], (np.arange(3) == t[..., None]) | (t == 2)[..., None])


def counters(form, **row):
    if form in toys.MODES:
        return toys.vector(form, row, row)
    return partial(jax_toys.Counter if form == "compiled" else toys.Counter, **row)


@pytest.mark.parametrize("form", ["single", "compiled", *toys.MODES])
@pytest.mark.parametrize(("ending", "expected"), [("terminated", 1), ("truncated", 2.8), ("both", 1)])
def test_only_a_time_limit_bootstraps_and_from_the_final_observation(form, ending, expected):
    with opened(source_of(counters(form, ending=ending))) as simulator:
        before, steps = real_steps(history(simulator, 2), 0)
    value, next_value = before[:, 0] - before[0], steps["successor0"][:, 0] - before[0]
    advantage = gae(
        steps["reward"], value, next_value, steps["terminated"], steps["truncated"], gamma=0.9, gae_lambda=0
    )
    assert float(advantage[1] + value[1]) == pytest.approx(expected)
    assert steps["truncated"][1] == (ending != "terminated")


@pytest.mark.parametrize("mode", toys.MODES)
def test_copies_finish_independently_and_across_rollouts(mode):
    env = toys.vector(mode, *({"length": length, "masked": True} for length in (1, 2, 3)))
    [(_, transition)] = rollouts(source_of(env), 12, pieces=6)
    for copy, length in enumerate((1, 2, 3)):
        finished, episode = transition.finished[:, copy], transition.episode
        assert finished.sum() == 12 // (length + (mode == "NextStep"))
        assert set(episode.length[finished, copy]) == set(episode.reward[finished, copy]) == {length}
        assert set(episode.costs[finished, copy, 0]) == {length / 2}
    assert transition.reward.sum() == transition.valid.sum()
    assert transition.truncated[~transition.valid].all()


@pytest.mark.parametrize("form", ["single", "compiled"])
@pytest.mark.parametrize("length", [1, 3])
def test_a_batch_totals_episodes_across_rollouts(form, length):
    [(view, transition)] = rollouts(source_of(counters(form, length=length, masked=True)), 6, pieces=3)
    assert transition.finished.sum() == 12 // length
    assert set(transition.episode.reward[transition.finished]) == {length}
    np.testing.assert_array_equal(transition.successor[0], view.observation[0] + 1)


@pytest.mark.parametrize("form", ["single", "compiled", "SameStep", "Disabled"])
def test_seeds_repeat_a_run_and_share_no_stream(form):
    env = toys.vector(form, cls=toys.Drawn) if form in toys.MODES else toys.Drawn
    runs = rollouts(source_of(jax_toys.Counter if form == "compiled" else env), 6, seeds=(0, 0, 1))
    first, again, other = (view.observation[0][::2] for view, _ in runs)
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) == 2 * 3 * 2


ACTION_SPACES = spaces.Dict(
    offset=spaces.Discrete(3, start=-1),
    several=spaces.MultiDiscrete([2, 3], start=[1, -1]),
    nested=spaces.Tuple([spaces.MultiBinary([2, 2]), spaces.Dict(count=spaces.Box(-2, 2, (2,), np.int16))]),
    lopsided=spaces.Box(np.array([2, -50], np.float32), np.array([3, 10], np.float32)),
    half=spaces.Box(0.1, np.inf, (1,), np.float64),
    wide=spaces.Box(0, 1000, (1,), np.int64),
    free=spaces.Box(-np.inf, np.inf, (1,)),
)


class Recorded(toys.Echo):
    def __init__(self, sent):
        super().__init__(ACTION_SPACES)
        self.sent = sent

    def step(self, action):
        self.sent.append(action)
        return super().step(action)


@pytest.mark.parametrize("form", ["single", "SameStep"])
def test_every_action_sent_is_in_its_space_and_both_ends_are_reached(form):
    sent = []
    env = (
        partial(Recorded, sent) if form == "single" else toys.vector(form, {"sent": sent}, {"sent": sent}, cls=Recorded)
    )
    run = train_briefly(env, num_envs=2, workers=0)
    assert len(sent) >= run.steps
    assert {int(action["offset"]) for action in sent} == {-1, 0, 1}
    assert {tuple(action["several"]) for action in sent} == {(a, b) for a in (1, 2) for b in (-1, 0, 1)}
    assert set(np.ravel([action["nested"][0] for action in sent])) == {0, 1}
    assert set(np.ravel([action["nested"][1]["count"] for action in sent])) == {-2, -1, 0, 1, 2}


def test_a_next_step_instance_trains_evaluates_and_resumes_with_masks(tmp_path):
    env = toys.vector("NextStep", *[{"length": 3, "masked": True}] * 4)
    run = train_briefly(env, steps=48, eval_episodes=10, out=tmp_path)
    assert run.steps == 48  # Two updates of 32 calls, a quarter of which only reset.
    resumed = sf.resume(tmp_path, steps=96, env=env, progress=False)
    for result in (run, resumed):
        assert set(result.metrics["episode_return"]) == set(result.metrics["episode_length"]) == {3}
        assert result.score.returns.tolist() == result.score.lengths.tolist() == [3] * 10
        assert result.score.success_rate == 1
    assert [copy.closings for copy in env.envs] == [0] * 4
