"""Adapting one policy to many held-out tasks, on environments that stay open between calls."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from surefoot.algorithms.meta.base import PYTHON_ENVS, episode_room
from surefoot.algorithms.meta.inner import Adapter
from surefoot.envs.envs import Envs
from surefoot.envs.faults import Faults
from surefoot.envs.findings import warn_of_cuts
from surefoot.envs.random_play import with_episode_room
from surefoot.envs.sources import Source, with_spec
from surefoot.errors import SurefootError
from surefoot.experience.score import Score
from surefoot.experience.tally import Tally
from surefoot.networks.meta_model import MetaModel

_TASKS_AT_ONCE, _MOST_ENVS = 20, 4096


Adapted = tuple[list[Score], np.ndarray]
"""The scores after 0, 1, 2, ... updates, with each task's mean over its batch; and each task's last parameters."""


class Adaptations(contextlib.AbstractContextManager["Adaptations"]):
    """Adapts a model when called. Tasks are taken a group at a time, so that memory does not grow with their number."""

    def __init__(self, source: Source, workers: int | None, pulse: Callable[[], None] = lambda: None) -> None:
        self._source, self._workers, self._pulse = source, workers, pulse
        self._envs: Envs | None = None
        self._round = jax.jit(self._play_and_learn)

    def __call__(self, model: MetaModel, tasks: np.ndarray, updates: int, entropy: Sequence[int]) -> Adapted:
        width = _group_size(len(tasks), compiled=self._source.compiled)
        envs = self._opened(model, width, (updates + 1) * len(tasks))
        key = jax.random.key(np.random.default_rng([*entropy, 2]).integers(2**31))
        groups = []
        for first in range(0, len(tasks), width):
            numbers, params = np.resize(tasks[first : first + width], width), jnp.tile(model.params, (width, 1))
            tallies: list[Any] = []
            for update in range(updates + 1):
                self._pulse()
                # Standardised advantages keep a step's length however near the optimum it is, so the rate must fall.
                given = model, params, numbers, 1 / max(1, update - model.recipe.batches + 2)
                own_key = jax.random.fold_in(jax.random.fold_in(key, first), update)
                after, tally, faults = envs.run(lambda given=given, own_key=own_key: self._round(*given, own_key))  # type: ignore[misc]
                faults.raise_earliest(envs.spec)
                params, tallies = after if update < updates else params, [*tallies, tally]
                if not np.isfinite(params).all():
                    raise SurefootError(f"Adapting diverged in update {update + 1}. Lower the learning rate.")
            groups.append((tallies, params))
        tallies, params = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(tasks)], *groups)
        if not model.recipe.episode_steps:
            warn_of_cuts(sum(tally.cut.sum() for tally in tallies))
        return [_score(tally) for tally in tallies], params

    def __exit__(self, *_: object) -> None:
        if self._envs is not None:
            self._envs.__exit__()

    def _opened(self, model: MetaModel, width: int, batches: int) -> Envs:
        if self._envs is None:
            source, episodes = with_spec(self._source, origins=model.spec.origins), model.recipe.episodes
            source = source if model.recipe.episode_steps else with_episode_room(source)
            most = _MOST_ENVS if source.compiled else PYTHON_ENVS
            steps = batches * episodes * episode_room(model.recipe.episode_steps, source.spec)
            size = source.fixed_size or min(width * episodes, most)
            self._envs = Envs(source, size, workers=self._workers, steps=steps, pulse=self._pulse)
        return self._envs

    def _play_and_learn(
        self, model: MetaModel, params: Array, tasks: Array, scale: float, key: PRNGKeyArray
    ) -> tuple[Array, Tally, Faults]:
        assert self._envs is not None
        adapter, batch, (reset_key, key) = Adapter(model), self._envs.batch(), jax.random.split(key)
        env, played = adapter.play(batch, batch.reset(reset_key), params, tasks, key)
        return adapter.learn(played.notes, params, scale * model.rate)[1], played.tallies, env.faults


def _group_size(tasks: int, *, compiled: bool) -> int:
    """Tasks per group. For a Python environment it divides `tasks`, so that no steps go on padding the last group."""
    sizes = range(min(tasks, _TASKS_AT_ONCE), 0, -1)
    return next(size for size in sizes if compiled or tasks % size == 0)


def _score(tally: Tally) -> Score:
    said = np.asarray(tally.extra_counts)[..., 0].any(axis=1)
    means = (np.mean(part, axis=1, dtype=float) for part in (tally.returns, tally.lengths, tally.costs, tally.extras))
    returns, lengths, costs, extras = means
    return Score(returns, lengths, costs, np.where(said, extras[:, 0], np.nan), unit="task")
