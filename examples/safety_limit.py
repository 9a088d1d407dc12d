"""A safety limit on an environment that has none: swing the pendulum up, but seldom spin it fast.

python examples/safety_limit.py
"""

import surefoot as sf


def too_fast(observation, action, next_observation, info):
    """On a compiled environment this is traced by JAX, so it has no `if`."""
    return 1.0 * (abs(next_observation[2]) > 5)


def main(steps=500_000):
    run = sf.train(sf.CPO(cost_limit=10, gamma=0.95), "surefoot/Pendulum", cost=too_fast, steps=steps)
    print(run.verdict)


if __name__ == "__main__":
    main()
