"""Draw what variBAD believes about GridGoal's hidden goal, step by step.

    python examples/grid_belief.py                  # trains for a few minutes first
    python examples/grid_belief.py runs/grid 3 4    # a saved policy, and a goal

The darker a cell, the likelier the agent thinks it is the goal. [ ] is the agent, and * marks the true goal.
"""

import sys

import numpy as np

import surefoot as sf

CELLS = np.array(list(np.ndindex(5, 5)))
SHADES, CHANCES = " ░▒▓█", [0.01, 0.1, 0.3, 0.7]


def train(out, steps=3e6):
    """With a sigmoid head for each cell, the decoder's outputs are the picture."""
    algorithm = sf.VariBAD(reward_decoder="per-state", reward_loss="binary", kl_weight=0.25)
    return sf.train(algorithm, "surefoot/GridGoal", steps=steps, out=out, resume_if_exists=True).policy


def watch(policy, goal):
    """For each step of a trial: its episode, where the agent is, and its chance for each cell."""
    actor, moves = policy.start(), np.array([[0, 0], [0, 1], [1, 0], [0, -1], [-1, 0]])
    reward, final = 0.0, None
    for episode in range(4):
        cell = np.zeros(2, int)
        for _ in range(15):
            action = actor.act(cell, reward, final_observation=final)
            yield episode, cell, actor.expected_reward(CELLS).reshape(5, 5)
            cell, final = np.clip(cell + moves[action], 0, 4), None
            reward = 1.0 if tuple(cell) == tuple(goal) else -0.1
        final = cell


def picture(cell, chances, goal):
    """Five lines of text, with y upwards."""

    def square(x, y):
        shade = SHADES[np.searchsorted(CHANCES, chances[x, y])]
        middle = "*" if (x, y) == tuple(goal) else shade
        return f"[{middle}]" if (x, y) == tuple(cell) else f"{shade}{middle}{shade}"

    return ["|" + "".join(square(x, y) for x in range(5)) + "|" for y in reversed(range(5))]


def draw(policy, goal, across=5):
    steps = list(watch(policy, goal))
    for first in range(0, len(steps), across):
        row = steps[first : first + across]
        print("  ".join(f"episode {e + 1}, step {(first + i) % 15:<2}"[:18].ljust(18) for i, (e, *_) in enumerate(row)))
        for lines in zip(*(picture(cell, chances, goal) for _, cell, chances in row), strict=True):
            print("   ".join(lines))
        print()


if __name__ == "__main__":
    saved, *goal = sys.argv[1:] or [None]
    draw(sf.load(saved) if saved else train("runs/grid"), tuple(map(int, goal)) or (1, 4))
