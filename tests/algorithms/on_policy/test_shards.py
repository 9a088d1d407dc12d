"""One batch, whole and split over shards with different rewards and unequal counts, gives one update."""

import dataclasses

import jax
import numpy as np
import pytest

import surefoot as sf
from tests.algorithms.on_policy.batches import flat, learner_for, rollout_for, tiny, update
from tests.maths.problems import close


class Probe:
    """Takes no step, and keeps what any rule could ask of the problem."""

    def init(self, params):
        return None

    def step(self, problem, state, key):
        products = problem.fisher_product(problem.params), problem.hessian_product(problem.params)
        return problem.params, (problem.gradient, products, problem.explicit_fisher()), {}


CASES = {
    "trpo": (tiny(sf.TRPO, step_rule=sf.TrustRegion(first_step=2), cg_steps=5, fisher_fraction=1.0), (1, 2, 4)),
    "products": (tiny(sf.TRPO, step_rule=Probe(), critic=False, fisher_fraction=1.0), (4,)),
    "ppo": (tiny(sf.PPO, objective="kl_penalty", early_stop=True, learning_rate=0.01, critic_penalty=0.1), (4,)),
    "lbfgs": (tiny(sf.A2C, critic_optimiser="lbfgs", critic_epochs=4), (2, 4)),
}


@pytest.mark.parametrize("name", CASES)
def test_every_shard_takes_the_step_of_the_whole_batch(name):
    algorithm, counts = CASES[name]
    learner = learner_for(algorithm)
    rollout = rollout_for(learner.model)
    whole = update(algorithm, learner, rollout)
    assert whole[1].get("backtracks", 1) > 0

    def one(shard):
        return algorithm.update(learner, dataclasses.replace(shard, axis_name="shard"), key=jax.random.key(0))

    for count in counts:
        shards = jax.tree.map(lambda array, count=count: np.stack(np.split(array, count, axis=1)), rollout)
        results = jax.device_get(jax.jit(jax.vmap(one, axis_name="shard"))(shards))
        for i in range(count):
            close(flat(jax.tree.map(lambda array, i=i: array[i], results)), flat(whole), 1e-8)
