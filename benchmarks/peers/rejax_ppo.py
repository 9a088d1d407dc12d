"""Rejax's PPO on gymnax's CartPole, timed without compilation or evaluation. Prints one JSON object.

python benchmarks/peers/rejax_ppo.py STEPS [SEEDS]
"""

import json
import sys
import time

import jax
from rejax import PPO

steps = int(sys.argv[1]) // 2048 * 2048
algorithm = PPO.create(
    env="CartPole-v1",
    agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
    num_envs=16,
    num_steps=128,
    num_epochs=4,
    num_minibatches=4,
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
).replace(eval_callback=lambda *_: ())
key, train = jax.random.PRNGKey(0), algorithm.train
if len(sys.argv) > 2:
    key, train = jax.random.split(key, int(sys.argv[2])), jax.vmap(train)
train = jax.jit(train).lower(key).compile()
started = time.perf_counter()
state, _ = jax.block_until_ready(train(key))
print(json.dumps({"steps_per_second": int(state.global_step.sum()) / (time.perf_counter() - started)}))
