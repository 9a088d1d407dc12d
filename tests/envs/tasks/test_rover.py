import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.tasks.rover import Rover
from tests.envs.driving import source_of

FAR, POINT = (100, 100), (10, 10)
POINTS = [POINT, (-60, 0), (0, -60), (-60, -60)]


@functools.cache
def stepper(**options):
    """Rover at coupling 2, which has four rovers and four points, with actions and results as arrays."""
    env = Rover(coupling=2, **options)

    @jax.jit
    def step(field, action):
        field, outcome = env.step(field, dict(zip(env.possible_agents, action, strict=True)), None)
        seen, paid = (jnp.stack([part[agent] for agent in env.possible_agents]) for part in outcome[:2])
        return field, outcome._replace(observation=seen, reward=paid)

    return lambda field, action=(0, 0): jax.device_get(step(field, np.tile(np.float32(action), (4, 1))))


def before(rovers, points=POINTS, field=None, **changes):
    """A field from which a straight step takes the rovers to these places. The rest of the four are far away."""
    places = np.float32([*rovers, *[FAR] * (4 - len(rovers))]) - np.float32([0.5, 0])
    field = jax.device_get(Rover.placed(places, np.float32(points))) if field is None else field
    return field._replace(rovers=places, **changes)


def embedded(rovers, points, **options):
    row = np.asarray(jax.jit(Rover(**options).observe)(Rover.placed(np.float32(rovers), np.float32(points)))["rover_0"])
    assert (row.shape, row[0], row[73], row[74]) == ((75,), 0, 0, 0)
    return {i: row[i] for i in range(1, 73) if row[i] != -1}


def test_the_sensors_read_the_worked_example():
    assert embedded([(10, 10), (12, 10)], [(13, 14)]) == pytest.approx({10: 0.25, 40: 0.04})


@pytest.mark.parametrize(("sensor", "north"), [("closest", 0.25), ("density", (0.25 + 0.0625) / 2)])
def test_bearings_run_clockwise_from_north_and_readings_stop_at_one(sensor, north):
    points = [(0, 2), (0, 4), (2, 0), (0, -2), (-2, 0), (-1, 10)]
    expected = {1: 1, 37: north, 46: 0.25, 55: 0.25, 64: 0.25, 72: 1 / 101}
    assert embedded([(0, 0), (0, 0)], points, sensor=sensor) == pytest.approx(expected)


def test_the_local_reward_is_from_where_a_rover_ends_its_step():
    _, outcome = stepper()(before([(10, 10), (12, 10), (13, 13)], [(13, 14), *POINTS[1:]]))
    np.testing.assert_allclose(outcome.reward, [0.6, 0.727607, 1, 3 / 40], atol=1e-6)
    assert outcome.observation[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("thrust", [-1, 0, 1])
def test_a_turn_moves_a_rover_alike_whatever_the_thrust(thrust):
    start = before([(0, 0)])
    field, outcome = stepper()(start, (thrust, 0.5))
    np.testing.assert_allclose(field.rovers[0] - start.rovers[0], [0.353553] * 2, atol=1e-6)
    assert outcome.observation[0, 73:].tolist() == [0.5, 0.25]


def test_the_heading_is_not_wrapped_and_does_not_turn_the_sensors():
    _, outcome = stepper()(before([(10, 0)], heading=np.full(4, 2.0, np.float32)), (0, 7))
    assert outcome.observation[0, 74] == 2.5
    assert outcome.observation[0, 37] == pytest.approx(1 / (0.5**2 + 9.5**2))


def test_real_thrust_adds_to_the_speed():
    field, places = before([(0.5, 0)]), []
    for thrust in (-1, -0.5, 0, 1):
        field, _ = stepper(thrust=True)(field, (thrust, 0))
        places.append(field.rovers[0, 0])
    assert places == [0, 0.25, 1, 2]


@pytest.mark.parametrize(
    ("rovers", "options", "share"),
    [
        ([(7, 10)], {}, 0),
        ([(7, 10), (10, 13)], {}, 0.25),
        ([(7, 10), (10, 13.01)], {}, 0),
        ([(7, 10)], {"variant": "loose"}, 0.25),
    ],
)
def test_enough_rovers_within_three_observe_a_point_even_at_the_last_step(rovers, options, share):
    _, outcome = stepper(**options)(before(rovers, time=np.int32(49)))
    assert (outcome.info["team_reward"], outcome.terminated) == (share, False)


def test_visits_at_different_times_do_not_add_up():
    field, _ = stepper()(before([POINT]))
    assert stepper()(before([FAR, POINT], field=field, time=np.int32(49)))[1].info["team_reward"] == 0


def test_an_observed_point_vanishes_at_once_and_is_paid_for_at_the_end():
    field, outcome = stepper()(before([(10, 8), (10, 8)]))
    assert (outcome.info["team_reward"], outcome.reward[0], outcome.observation[0, 37]) == (0, 1, -1)
    field, outcome = stepper()(field)
    assert outcome.reward[0] == pytest.approx(3 / 40)
    assert stepper()(before([], field=field, time=np.int32(49)))[1].info["team_reward"] == 0.25


def test_the_episode_terminates_at_the_step_that_observes_the_last_point():
    _, outcome = stepper()(before([POINT, POINT], [POINT] * 4))
    assert (outcome.terminated, outcome.info) == (True, {"team_reward": 1, "is_success": True})


@pytest.mark.parametrize(
    ("reward", "paid"), [("global", [10, 10, 0, 0]), ("mixed", [11, 11, 0.5, 0.075]), ("team", [0.25] * 4)]
)
def test_the_other_rewards(reward, paid):
    _, outcome = stepper(reward=reward)(before([POINT, POINT, (16, 10)], time=np.int32(49)))
    np.testing.assert_allclose(outcome.reward, paid, atol=1e-6)


@pytest.mark.parametrize(
    ("visits", "share"),
    [
        ([[POINT], [], [POINT], [FAR, POINT]], 1 / 4),
        ([[POINT], [POINT], [POINT], [FAR, POINT]], 1 / 8),
        ([[POINT] * 3], 1 / 4),
    ],
)
def test_a_dwelt_on_point_counts_its_distinct_visitors_for_three_steps(visits, share):
    field = before([], time=np.int32(50 - len(visits)))
    for rovers in visits:
        field, outcome = stepper(variant="dwell")(before(rovers, field=field))
    assert outcome.info["team_reward"] == share


@pytest.mark.parametrize("coupling", range(1, 8))
def test_the_coupling_sets_the_size_of_the_team(coupling):
    assert len(Rover(coupling).possible_agents) == (3 if coupling == 1 else 2 * coupling)


@pytest.mark.parametrize(
    ("coupling", "centre", "near", "middle", "far"),
    [
        (1, range(11, 20), range(8), range(8, 21), range(21, 30)),
        (2, range(7, 14), range(4), range(4, 15), range(15, 20)),
    ],
)
def test_starts_fill_their_bands(coupling, centre, near, middle, far):
    env, whole = Rover(coupling), range(far.stop)
    field = jax.device_get(jax.jit(jax.vmap(lambda seed: env.reset(jax.random.key(seed))[0]))(np.arange(1000)))
    assert set(field.rovers.flat) == set(centre)
    bands = [(near, whole), (far, whole), (middle, [*near, *far]), (near, whole)][: 3 if coupling == 1 else 4]
    assert [(set(x), set(y)) for x, y in field.points.transpose(1, 2, 0)] == [(set(x), set(y)) for x, y in bands]
    assert np.mean(field.points[:, 2, 1] < near.stop) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("coupling", "random", "rule"), [(1, 0.14, 0.89), (4, 0.008, 0.74)])
def test_random_and_scripted_teams_score_as_measured_elsewhere(coupling, random, rule):
    env, episodes = Rover(coupling), 500
    agents = env.possible_agents

    def play(seed, noise, scripted):
        def step(carry, noise):
            field, total, over = carry
            offsets = field.points - field.rovers[:, None]
            nearest = jnp.where(field.watched > 0, jnp.inf, jnp.linalg.norm(offsets, axis=-1)).argmin(axis=1)
            x, y = offsets[np.arange(len(agents)), nearest].T
            turn = 2 * ((jnp.arctan2(y, x) / jnp.pi - field.heading + 1) % 2 - 1)
            action = jnp.where(scripted, jnp.column_stack([turn, turn]), noise)
            field, outcome = env.step(field, dict(zip(agents, action, strict=True)), None)
            return (field, total + ~over * outcome.info["team_reward"], over | outcome.terminated), None

        return jax.lax.scan(step, (env.reset(jax.random.key(seed))[0], jnp.float32(0), jnp.array(False)), noise)[0][1]

    noise = np.random.default_rng(0).uniform(-1, 1, (2 * episodes, 50, len(agents), 2)).astype(np.float32)
    scores = jax.jit(jax.vmap(play))(np.arange(2 * episodes), noise, np.arange(2 * episodes) >= episodes)
    for own, expected in zip(np.array(scores, float).reshape(2, -1), (random, rule), strict=True):
        assert own.mean() == pytest.approx(expected, abs=4 * own.std() / episodes**0.5)


def test_by_name_it_is_a_team_that_is_cut_off_after_fifty_steps():
    score = sf.evaluate(
        lambda seen: dict.fromkeys(seen, (0, 0)), "surefoot/Rover", episodes=1, env_kwargs={"coupling": 1}
    )
    assert (score.lengths, score.cut, score.success_rate) == (50, 0, 0)
    assert list(score.agent_returns) == ["rover_0", "rover_1", "rover_2"]
    assert score.returns < 1 < score.agent_returns["rover_0"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("coupling", bad) for bad in (0, 8, 2.5, True, "four")]
    + [("reward", "sparse"), ("thrust", 2), ("sensor", None), ("variant", "Loose")],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(sf.SurefootError, match=f"Rover's {name} must be one of"):
        source_of("surefoot/Rover", **{name: value})
