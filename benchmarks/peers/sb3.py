"""Stable-Baselines3's PPO and sb3-contrib's TRPO, timed. Prints one JSON object.

python benchmarks/peers/sb3.py {trpo,ppo} ENV STEPS [--cold] [--threads N] [--subprocess]
"""

import argparse
import json
import time

import torch
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv

COPIES = 16
SETTINGS = {
    "trpo": (TRPO, {"n_steps": 4096 // COPIES, "cg_max_steps": 10, "n_critic_updates": 10, "batch_size": 128}),
    "ppo": (PPO, {"n_steps": 2048 // COPIES, "n_epochs": 4, "batch_size": 512}),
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
    env = make_vec_env(args.env, COPIES, seed=0, vec_env_cls=SubprocVecEnv if args.subprocess else None)
    model = cls("MlpPolicy", env, seed=0, device="cpu", **settings)
    if not args.cold:
        model.learn(1)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(args.steps, reset_num_timesteps=False)
    print(json.dumps({"steps_per_second": (model.num_timesteps - before) / (time.perf_counter() - started)}))
    model.env.close()


if __name__ == "__main__":
    main()
