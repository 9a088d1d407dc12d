"""`adapt`: MAML-style adaptation of a policy to new tasks."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from surefoot.envs.family import held_out_numbers, no_tasks
from surefoot.envs.resolve import resolve
from surefoot.envs.sources import with_task
from surefoot.errors import SurefootError
from surefoot.evaluation.adapting import Adaptations
from surefoot.networks.meta_model import MetaModel
from surefoot.networks.policy import Policy
from surefoot.options import AdaptOptions
from surefoot.paths import Location
from surefoot.settings import from_arguments
from surefoot.storage.policy_file import check_spaces, load


@dataclasses.dataclass(frozen=True, eq=False)
class Adaptation:
    """The result of `adapt`."""

    returns: np.ndarray
    """Shaped (update, task): the stochastic policy's mean return after 0, 1, 2, ... updates."""
    policies: list[Policy] = dataclasses.field(repr=False)
    """Each task's policy after the last update."""
    tasks: list[Any] = dataclasses.field(repr=False)
    """The tasks, as `set_task` takes them. With `env_python` they stay in the other interpreter, and are None here."""
    steps: int = 0
    """Environment steps, over all tasks."""

    @property
    def mean_returns(self) -> np.ndarray:
        """The mean return over tasks, after 0, 1, 2, ... updates."""
        return self.returns.mean(axis=1)

    def __repr__(self) -> str:
        returns = " → ".join(f"{mean:.5g}" for mean in self.mean_returns)
        return f"<Adaptation: return {returns} over {len(self.policies)} tasks>"


def adapt(
    policy: Policy | Location,
    env: Any,
    *,
    updates: int = 3,
    tasks: int | None = None,
    task: Any = None,
    seed: int = 0,
    episodes: int | None = None,
    episode_steps: int | None = None,
    learning_rate: float | None = None,
    workers: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    env_python: Location | None = None,
) -> Adaptation:
    """Adapt a policy to new tasks, each from the same start, in the way that MAML trained it to be.

    Args:
        policy: A MAML policy, or its path. A policy from an on-policy method takes plain gradient steps.
        env: A task family, in any form that `train` takes.
        updates: How many batches to learn from. Past those that it was trained for, the rate is ½, ⅓, ¼ and so on.
        tasks: How many held-out tasks to draw. None is 40.
        task: The one task to adapt to instead, as `set_task` takes it.
        seed: The random seed of the tasks and the episodes.
        episodes: Episodes in a batch. None is as in training.
        episode_steps: The step at which an episode is truncated. None is as in training.
        learning_rate: The inner-loop learning rate. None is as in training.
        workers: Processes for a Python environment. 0 keeps it in this one, and None chooses by timing it.
        env_kwargs: Arguments for the environment.
        env_python: Another interpreter for the workers.
    """
    options = from_arguments(AdaptOptions, locals())
    if task is not None and tasks is not None:
        raise SurefootError("Give either tasks, a number of them to draw, or task, the one to adapt to.")
    model = _meta_model(load(policy) if isinstance(policy, str | os.PathLike) else policy)
    inner: dict[str, Any] = {"episodes": options.episodes, "episode_steps": options.episode_steps}
    inner |= {"inner_learning_rate": options.learning_rate}
    changes = {name: value for name, value in inner.items() if value is not None}
    model = dataclasses.replace(model, recipe=dataclasses.replace(model.recipe, **changes))
    _, source = resolve(env, options.env_kwargs, python=options.env_python)
    if source.spec.tasks is None:
        raise no_tasks("adapt")
    check_spaces(model.spec, source.spec, "The policy")
    numbers = held_out_numbers(source.spec.tasks, options.tasks if task is None else 1, [options.seed])
    with Adaptations(with_task(source, task), options.workers) as adaptations:
        scores, params = adaptations(model, numbers, options.updates, [options.seed])
    actors = jax.device_get(jax.vmap(model.actor_with)(jax.numpy.asarray(params)))
    each = (jax.tree.map(lambda stack, i=i: jax.device_put(stack[i]), actors) for i in range(len(numbers)))
    return Adaptation(
        np.array([score.returns for score in scores]),
        [Policy(model.adapted(actor)) for actor in each],
        source.tasks(numbers.tolist()) if task is None else [task],
        round(model.recipe.episodes * sum(score.lengths.sum() for score in scores)),
    )


def _meta_model(policy: Any) -> MetaModel:
    if not isinstance(policy, Policy):
        raise SurefootError(f"adapt takes a policy, such as run.policy, or its path, not {type(policy).__name__}.")
    if policy.model.takes_policy_gradients:
        return MetaModel.of(policy.model)
    if policy.model.reads_previous_step:
        raise SurefootError("This policy infers its task as it plays, and takes no gradient steps. Use evaluate.")
    raise SurefootError(
        "adapt takes policy-gradient steps, so it needs a policy from MAML, or from an on-policy method without "
        "memory. To fine-tune this one, train with start_from."
    )
