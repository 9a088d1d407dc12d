import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.experience.store import settled, trimmed
from surefoot.training.cluster.replay_roles import Collector, ReplayActor, joined
from surefoot.updates.exploration import Exploration

TINY = {"hidden_sizes": (3,), "batch_steps": 24, "minibatch_size": 5, "replay_size": 96}


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        (sf.TD3(**TINY, n_step=2, epochs=2), "surefoot/Pendulum"),
        (sf.MADDPG(**TINY), "surefoot/Rover"),
        (sf.DQN(**TINY, prioritised=True), "surefoot/CartPole"),
    ],
    ids=["td3", "maddpg", "prioritised-dqn"],
)
@pytest.mark.exhaustive
def test_the_replay_actors_minibatches_give_the_serial_update(algorithm, env, monkeypatch):
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    driver = algorithm.replay_driver
    source, key = resolve(env, {})[1], jax.random.key(1)
    state = jax.jit(lambda: algorithm.init(Envs(source, 4), 1000, key))()
    collector, keeper = Collector(driver, source, 2, 4, 6), ReplayActor(driver, source, 3)
    halves = [jax.tree.map(lambda rows, at=at: rows[at : at + 2], state.stream) for at in (0, 2)]
    parts = [collector.collect(state.learner.model, half, 1000.0, jax.random.key(i)) for i, half in enumerate(halves)]
    keeper.hold(trimmed(state.replay), [state.replay.steps.slots] * 2)
    for _ in range(2):
        keeper.add(1, *parts)
    assert keeper.contents().written.tolist() == [6] * 4
    drawn, batches, _ = jax.device_put(keeper.draw(0.0, key))

    def read(index):
        return jax.tree.map(lambda each: each[index], batches)

    replay = settled(jax.jit(lambda: state.replay.adding(joined(parts)[1]))())
    serial, *_ = jax.jit(lambda: driver.learn(state, driver.draw(replay, 3, 0.0, key, None)[1], drawn.weight, 3))()
    relayed, _, errors = jax.jit(lambda: driver.learn(state, read, drawn.weight, 3))()
    if algorithm.prioritised:
        keeper.reprioritise(drawn.picks, errors)
        assert keeper.contents().priorities.values[drawn.picks].min() != 1
    assert serial.updates == 3 * driver.epochs
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), serial, relayed)


def test_a_collector_counts_the_warm_up_over_everyones_copies():
    exploration = Exploration(warmup_steps=40, share=0.25)

    class Marked:
        def shape_noise(self, noise):
            return 0.0

        def uniform(self, noise):
            return 1.0

    def is_uniform(steps):
        return exploration(Marked(), np.zeros((1, 1)), np.array([False]), np.zeros((1, 1)), np.array([steps]))[0]

    assert (is_uniform(9), is_uniform(10)) == (1, 0)
