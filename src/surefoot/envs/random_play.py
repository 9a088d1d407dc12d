"""Running a random policy, to measure what an environment does not declare."""

import contextlib
from collections.abc import Iterator

import numpy as np

from surefoot.envs.masks import allowed_actions, mask_size
from surefoot.envs.simulator import ENDLESS_STEPS, EnvSpec, Simulator
from surefoot.envs.sources import Need, Source, with_spec

_EPISODES = 16


@contextlib.contextmanager
def started(source: Source) -> Iterator[Simulator]:
    """Open the smallest possible batch in this process, and reset it."""
    with contextlib.closing(source.open(Need(source.fixed_size or 1, workers=0, exact=True))) as simulator:
        simulator.reset(range(len(simulator.records.table)))
        yield simulator


def random_steps(simulator: Simulator, spec: EnvSpec) -> Iterator[list[np.ndarray]]:
    """Take a random step for each item, and yield its actions. The sequence is the same each time."""
    random, everyone = np.random.default_rng(0), np.ones(len(simulator.records.table), bool)
    masks = simulator.records.mask if spec.masked else np.zeros((len(everyone), mask_size(spec.actions)))
    while True:
        simulator.step(action := allowed_actions(spec.actions, masks, random), everyone)
        yield action


def with_episode_room(source: Source) -> Source:
    """With no time limit, set `episode_room` to the length of random episodes, or twice the longest if they vary."""
    if source.spec.max_episode_steps or source.spec.episode_room:
        return source
    ends = [0]
    with started(source) as simulator:
        for step, _ in zip(range(1, ENDLESS_STEPS), random_steps(simulator, source.spec), strict=False):
            ends += [step] * int(simulator.records.terminated[0] | simulator.records.truncated[0])
            if len(ends) > _EPISODES:
                break
    if len(ends) == 1:
        return source
    lengths = np.diff(ends)
    longest = int(max(*lengths, step - ends[-1]))
    return with_spec(source, episode_room=longest if np.all(lengths == longest) else 2 * longest)
