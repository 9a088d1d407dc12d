"""Running several gradient estimators on the same whole episodes."""

from collections.abc import Iterator, Mapping
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from surefoot.algorithms.assisted.estimators import Estimator, StateBaseline
from surefoot.algorithms.on_policy.driver import room_to_finish
from surefoot.envs.envs import Envs, Restartable
from surefoot.envs.faults import Faults
from surefoot.experience.rollout import Rollout, Stream, collect
from surefoot.networks.model import Model


def compare(
    envs: Envs,
    model: Model,
    estimators: Mapping[str, Estimator],
    simulator: Restartable | None,
    gamma: float,
    episodes: tuple[int, int],
    key: PRNGKeyArray,
) -> dict[str, np.ndarray]:
    """For each estimator, ‖g − g_ref‖² in each of `episodes[0]` episodes. g_ref is a mean over `episodes[1]` others."""

    @jax.jit
    def play(key: PRNGKeyArray) -> tuple[Rollout, Faults]:
        start_key, key = jax.random.split(key)
        start = Stream.start(envs.batch(), model, start_key)
        stream, rollout = collect(envs.batch(), model, start, 1, key, finish_within=room_to_finish(envs) - 1)
        return rollout, stream.env.faults

    def rounds(count: int, key: PRNGKeyArray) -> Iterator[tuple[Rollout, int, PRNGKeyArray]]:
        for done in range(0, count, envs.num_envs):
            play_key, own_key = jax.random.split(jax.random.fold_in(key, done))
            rollout, faults = envs.run(partial(play, play_key))
            faults.raise_earliest(envs.spec)
            yield rollout, min(envs.num_envs, count - done), own_key

    def gradients(estimator: Estimator, rollout: Rollout, key: PRNGKeyArray) -> Float[Array, "episode parameter"]:
        def one(episode: tuple[Rollout, PRNGKeyArray]) -> Array:
            return estimator.parts(model, estimator.read(model, episode[0], gamma, 1.0), simulator, episode[1]).total

        columns = jax.tree.map(lambda array: array.swapaxes(0, 1)[:, :, None], rollout)
        return jax.lax.map(one, (columns, jax.random.split(key, envs.num_envs)))

    compiled = {name: jax.jit(partial(gradients, estimator)) for name, estimator in estimators.items()}
    keys, references = jax.random.split(key), {}
    # An estimator's own discounting and ending are part of what it estimates.
    aims = {name: (one.discount_steps, one.bootstrap) for name, one in estimators.items()}
    for aim in set(aims.values()):
        plain = jax.jit(partial(gradients, StateBaseline(centre=False, discount_steps=aim[0], bootstrap=aim[1])))
        sums = (
            np.asarray(plain(rollout, key), float)[:count].sum(axis=0)
            for rollout, count, key in rounds(episodes[1], keys[1])
        )
        references[aim] = sum(sums) / episodes[1]
    errors: dict[str, list[np.ndarray]] = {name: [] for name in estimators}
    for rollout, count, own_key in rounds(episodes[0], keys[0]):
        for name, function in compiled.items():
            each = np.asarray(envs.run(partial(function, rollout, own_key)), float)[:count]
            errors[name].append(np.sum((each - references[aims[name]]) ** 2, axis=1))
    return {name: np.concatenate(each) for name, each in errors.items()}
