"""SAC and TD3 of Stable-Baselines3 or SBX, timed. Prints one JSON object.

python benchmarks/peers/off_policy.py {stable_baselines3,sbx} {sac,td3} ENV STEPS [--every N]
"""

import argparse
import importlib
import json
import time

WARMUP = 256


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("library", choices=["stable_baselines3", "sbx"])
    parser.add_argument("algorithm", choices=["sac", "td3"])
    parser.add_argument("env")
    parser.add_argument("steps", type=int)
    parser.add_argument("--every", type=int, default=1, help="take this many steps, and then as many updates")
    args = parser.parse_args()
    model = getattr(importlib.import_module(args.library), args.algorithm.upper())(
        "MlpPolicy",
        args.env,
        batch_size=256,
        learning_starts=WARMUP,
        train_freq=args.every,
        gradient_steps=args.every,
        policy_kwargs={"net_arch": [256, 256]},
        seed=0,
        device="cpu",
    )
    model.learn(WARMUP + 128)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(args.steps, reset_num_timesteps=False)
    print(json.dumps({"steps_per_second": (model.num_timesteps - before) / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main()
