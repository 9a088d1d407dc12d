"""Stable-Baselines3's PPO and sb3-contrib's TRPO and ARS, timed. Prints one JSON object.

python benchmarks/peers/sb3.py {trpo,ppo,ppo-images,ars} ENV STEPS [--cold] [--threads N] [--subprocess]
"""

import argparse
import json
import os
import time
from functools import partial

import torch
from pixels import Pixels
from sb3_contrib import ARS, TRPO
from sb3_contrib.common.vec_env import AsyncEval
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

NUM_ENVS = 16
SETTINGS = {
    "trpo": (TRPO, {"n_steps": 4096 // NUM_ENVS, "cg_max_steps": 10, "n_critic_updates": 10, "batch_size": 128}),
    "ppo": (PPO, {"n_steps": 2048 // NUM_ENVS, "n_epochs": 4, "batch_size": 512}),
    "ppo-images": (PPO, {"n_steps": 1024 // NUM_ENVS, "n_epochs": 4, "batch_size": 256}),
    "ars": (ARS, {"n_delta": 8}),
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("algorithm", choices=SETTINGS)
    parser.add_argument("env")
    parser.add_argument("steps", type=int)
    parser.add_argument("--cold", action="store_true", help="no warm-up")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--subprocess", action="store_true")
    args = parser.parse_args()
    if args.threads:
        torch.set_num_threads(args.threads)
    cls, settings = SETTINGS[args.algorithm]
    options = {}
    if cls is ARS:
        # It plays one episode for each candidate, and shares candidates out over processes in a way of its own.
        model = ARS("LinearPolicy", args.env, seed=0, device="cpu", **settings)
        if args.subprocess:
            options["async_eval"] = AsyncEval([partial(make_vec_env, args.env)] * os.cpu_count(), model.policy)
            options["async_eval"].seed(0)  # Waits for the processes to start.
    else:
        name, policy = (Pixels, "CnnPolicy") if args.env == "Pixels" else (args.env, "MlpPolicy")
        env = make_vec_env(name, NUM_ENVS, seed=0, vec_env_cls=SubprocVecEnv if args.subprocess else None)
        model = cls(policy, env, seed=0, device="cpu", **settings)
    if not args.cold and cls is not ARS:  # ARS has nothing to warm up, and closes its processes after learning.
        model.learn(1)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(args.steps, reset_num_timesteps=False, **options)
    print(json.dumps({"steps_per_second": (model.num_timesteps - before) / (time.perf_counter() - started)}))
    model.env.close()


if __name__ == "__main__":
    main()
