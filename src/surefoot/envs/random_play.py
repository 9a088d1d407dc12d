"""Playing an environment at random, to learn what it does not say."""

import contextlib
from collections.abc import Iterator

import numpy as np

from surefoot.envs.python.probe import random_action
from surefoot.envs.simulator import EnvSpec, Simulator
from surefoot.envs.sources import Need, Source, with_spec

_EPISODES, _MOST_STEPS = 16, 10_000


@contextlib.contextmanager
def started(source: Source) -> Iterator[Simulator]:
    """As few copies as there can be, in this process, at the start of their first episodes."""
    with contextlib.closing(source.open(Need(source.fixed_size or 1, workers=0, exact=True))) as simulator:
        simulator.reset(range(len(simulator.records.table)))
        yield simulator


def random_steps(simulator: Simulator, spec: EnvSpec) -> Iterator[list[np.ndarray]]:
    """Take a step for each item that is asked for, and give its actions. They are the same each time."""
    random, everyone = np.random.default_rng(0), np.ones(len(simulator.records.table), bool)
    while True:
        simulator.step(action := random_action(spec, simulator.records, random), everyone)
        yield action


def with_episode_room(source: Source) -> Source:
    """Where there is no time limit: room for episodes as long as random ones, or if those differ, twice the longest."""
    if source.spec.max_episode_steps or source.spec.episode_room:
        return source
    ends = [0]
    with started(source) as simulator:
        for step, _ in zip(range(1, _MOST_STEPS), random_steps(simulator, source.spec), strict=False):
            ends += [step] * int(simulator.records.terminated[0] | simulator.records.truncated[0])
            if len(ends) > _EPISODES:
                break
    if len(ends) == 1:
        return source
    lengths = np.diff(ends)
    longest = int(max(*lengths, step - ends[-1]))
    return with_spec(source, episode_room=longest if np.all(lengths == longest) else 2 * longest)
