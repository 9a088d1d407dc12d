"""A real cluster of two nodes; and Ray started for one run."""

import signal
import time
import types

import numpy as np
import pytest
import ray
from ray import cluster_utils

import surefoot as sf
from surefoot.envs.python.launch import Launch
from surefoot.training.cluster.ray import Cluster
from tests.cluster.toys import (
    Mortal,
    beyond_loopback,
    listeners,
    steps_elsewhere,
    surefoot,
    wait_for_rows,
    whole_episodes,
)
from tests.runs.toys import QUIET, Drift, SimulatorError, Walk, assert_same_run, checkpoint

DDPG = sf.DDPG(hidden_sizes=(4,), batch_steps=16, minibatch_size=8, warmup_steps=32, replay_size=1000, n_step=3)


class Fragile(Walk):
    def step(self, action):
        if self.time == 3:
            raise SimulatorError("The gearbox broke.")
        return super().step(action)


def test_a_cluster_that_cannot_be_reached_is_reported_soon():
    started = time.monotonic()
    with pytest.raises(sf.SurefootError, match=r"Cannot reach a Ray cluster at 127.0.0.1:9 .*ray start --head"):
        sf.train(Drift(), Walk, ray="127.0.0.1:9", **QUIET)
    assert time.monotonic() - started < 30


def test_local_ray_listens_on_loopback_alone_and_its_workers_change_nothing():
    heard = []
    run = sf.train(
        Drift(), Walk, steps=96, ray="local", workers=2, callback=lambda _: heard.extend(listeners()), **QUIET
    )
    assert heard
    assert beyond_loopback(heard) == []
    assert_same_run(run, sf.train(Drift(), Walk, steps=96, workers=0, **QUIET))


class TestTwoNodes:
    @pytest.fixture(scope="class")
    @classmethod
    def address(cls):
        head = {"num_cpus": 1, "resources": {"head": 1}, "include_dashboard": False}
        cluster = cluster_utils.Cluster(initialize_head=True, head_node_args=head)
        cluster.add_node(num_cpus=1, resources={"other": 1})

        def relay(node, *onwards):
            task = ray.remote(lambda: onwards and relay(*onwards))
            return ray.get(task.options(num_cpus=0, resources={node: 1}).remote(), timeout=120)

        with Cluster(cluster.address):
            relay("other", "head")  # Until each node has heard of the other, it keeps what is meant for that one.
            yield cluster.address
        cluster.shutdown()

    def test_workers_are_spread_over_the_nodes(self, address):
        def role():
            return types.SimpleNamespace(node=ray.get_runtime_context().get_node_id)

        with Cluster(address) as cluster:
            actors = [cluster.hire(Launch(role), "A worker") for _ in range(6)]
            for actor in actors:
                actor.become()
            nodes = [actor.result(actor.call("node")) for actor in actors]
            assert len(set(nodes)) == 2 == cluster.cpus
            assert nodes == 3 * nodes[:2]

    def test_a_killed_worker_is_replaced_and_only_delivered_steps_count(self, address, tmp_path):
        kwargs = {"folder": str(tmp_path), "fatal": 40}
        with pytest.warns(UserWarning, match="was lost.*Another takes over"):
            run = sf.train(
                DDPG, Mortal, env_kwargs=kwargs, steps=240, ray=address, workers=4, out=tmp_path / "run", **QUIET
            )
        arrays = checkpoint(run.out)[1]
        assert len(steps_elsewhere(tmp_path)) == 5
        assert run.steps == arrays["replay.written"].sum() == 252
        assert sum(steps_elsewhere(tmp_path)) == 252 + 3  # Those of the rollout that it never delivered.
        assert whole_episodes(run)

    def test_an_exception_in_a_worker_arrives_as_itself(self, address):
        with pytest.raises(SimulatorError, match="gearbox"):
            sf.train(Drift(), Fragile, ray=address, workers=1, **QUIET)

    def test_a_population_plays_as_it_does_here(self, address):
        here, there = (
            sf.train(sf.ARS(directions=2), "CartPole-v1", steps=300, **where, **QUIET)
            for where in ({"workers": 0}, {"ray": address})
        )
        assert_same_run(here, there)

    def test_collectors_feed_the_replay_through_a_death_and_the_run_resumes_without_them(self, address, tmp_path):
        kwargs = {"folder": str(tmp_path), "fatal": 21}
        with pytest.warns(UserWarning, match="Collector . was lost"):
            run = sf.train(
                DDPG, Mortal, env_kwargs=kwargs, steps=160, ray=address, collectors=2, out=tmp_path / "run", **QUIET
            )
        arrays = checkpoint(run.out)[1]
        assert run.steps == sum(steps_elsewhere(tmp_path)) == arrays["replay.written"].sum() == 160
        assert run.metrics["gradient_steps"].tolist() == [0, 0, *range(16, 129, 16)]
        assert whole_episodes(run)
        # Each copy explores in its own way, and every row that was sent has arrived.
        assert len(np.unique(arrays["replay.steps.rows.action"][0])) == 4
        assert arrays["replay.steps.rows.reward"].sum() == 160
        longer = sf.resume(run.out, 176, env=Mortal, workers=0, progress=False)
        assert checkpoint(longer.out)[1]["replay.written"].sum() == 176

    def test_a_killed_seed_carries_on_from_its_checkpoint(self, address, tmp_path):
        options = {"env_kwargs": {"folder": str(tmp_path), "fatal": 60, "seconds": 0.004}, "checkpoint_seconds": 0}
        with pytest.warns(UserWarning, match="The worker of seed . was lost"):
            runs = sf.train_many(
                Drift(), Mortal, seeds=[3, 5], steps=320, ray=address, out=tmp_path, workers=0, **options, **QUIET
            )
        assert [(run.seed, run.metrics["steps"].tolist()) for run in runs] == [
            (n, [*range(32, 321, 32)]) for n in (3, 5)
        ]
        assert sum(steps_elsewhere(tmp_path)) < 2 * 320 + 100
        assert sf.load(tmp_path / "seed-5") == runs[1].policy

    def test_a_killed_driver_resumes_from_its_checkpoint(self, address, tmp_path):
        flags = "--steps 1e9 --num-envs 4 --checkpoint-seconds 0 --eval-episodes 0 --workers 1"
        driver = surefoot("train tests.runs.toys:Drift CartPole-v1", flags, "--ray", address, "--out", tmp_path)
        wait_for_rows(tmp_path, 3, driver)
        driver.send_signal(signal.SIGKILL)
        driver.communicate()
        saved = checkpoint(tmp_path)[0]["totals"]["steps"]
        run = sf.resume(tmp_path, saved + 64, algorithm=Drift, ray=address, progress=False)
        assert saved >= 64
        assert run.metrics["steps"].tolist() == [*range(32, saved + 65, 32)]
