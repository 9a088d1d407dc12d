"""SAC, TD3 and DQN of Stable-Baselines3 or SBX, timed. Prints one JSON object.

python benchmarks/peers/off_policy.py {stable_baselines3,sbx} {sac,td3,dqn} ENV STEPS [--every N]
"""

import argparse
import importlib
import json
import time

WARMUP = 256


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("library", choices=["stable_baselines3", "sbx"])
    parser.add_argument("algorithm", choices=["sac", "td3", "dqn"])
    parser.add_argument("env")
    parser.add_argument("steps", type=int)
    parser.add_argument("--every", type=int, default=1, help="take this many steps, and then as many updates")
    parser.add_argument("--updates", type=int, help="the updates after those steps, if not as many")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--rows", type=int, default=256, help="the size of a minibatch")
    args = parser.parse_args()
    model = getattr(importlib.import_module(args.library), args.algorithm.upper())(
        "MlpPolicy",
        args.env,
        batch_size=args.rows,
        learning_starts=WARMUP,
        train_freq=args.every,
        gradient_steps=args.updates or args.every,
        policy_kwargs={"net_arch": [args.width] * 2},
        seed=0,
        device="cpu",
    )
    model.learn(WARMUP + 128)
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(args.steps, reset_num_timesteps=False)
    print(json.dumps({"steps_per_second": (model.num_timesteps - before) / (time.perf_counter() - started)}))


if __name__ == "__main__":
    main()
