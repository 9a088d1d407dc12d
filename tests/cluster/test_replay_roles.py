import dataclasses

import jax
import numpy as np

import surefoot as sf
from surefoot.cluster.replay_roles import Collector, Keeper, joined
from surefoot.envs.envs import Envs
from surefoot.envs.resolve import resolve
from surefoot.experience.rollout import Stream
from surefoot.experience.store import settled, trimmed


def test_the_keepers_minibatches_give_the_serial_update(monkeypatch):
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    algorithm = sf.TD3(hidden_sizes=(3,), batch_steps=24, minibatch_size=5, replay_size=96, n_step=2, epochs=2)
    source, key = resolve("surefoot/Pendulum", {})[1], jax.random.key(1)
    state = jax.jit(lambda: algorithm.init(Envs(source, 4), 1000, key))()
    collector, keeper = Collector(algorithm, source, 2, 4, 6), Keeper(algorithm, source, 3)
    halves = [jax.tree.map(lambda rows, at=at: rows[at : at + 2], state.stream) for at in (0, 2)]
    parts = [collector.collect(state.learner.model, half, 1000.0, jax.random.key(i)) for i, half in enumerate(halves)]
    keeper.hold(trimmed(state.replay), state.replay.steps.slots)
    for _ in range(2):
        keeper.add(1, *parts)
    assert keeper.contents().written.tolist() == [6] * 4
    batches, _ = jax.device_put(keeper.draw(key))

    def read(index):
        return jax.tree.map(lambda each: each[index], batches)

    replay = settled(jax.jit(lambda: state.replay.adding(joined(parts)[1]))())
    serial, _ = jax.jit(lambda: algorithm.learn(state.learner, replay, 3, True, 1.0, key))()
    relayed, _ = jax.jit(lambda: algorithm.learn_from(state.learner, read, 3, 1.0, key))()
    assert serial.updates == 6
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), serial, relayed)


def test_a_collector_counts_the_warm_up_over_everyones_copies():
    exploration = dataclasses.replace(sf.DDPG(warmup_steps=40).exploration(1000.0), share=0.25)

    class Marked:
        def shape_noise(self, noise):
            return 0.0

        def uniform(self, noise):
            return 1.0

    def is_uniform(steps):
        env = type("Env", (), {"total_steps": np.array(steps), "first": np.array([False])})
        return exploration(Marked(), np.zeros((1, 1)), Stream(env, np.zeros((1, 1))))[0]

    assert (is_uniform(9), is_uniform(10)) == (1, 0)
