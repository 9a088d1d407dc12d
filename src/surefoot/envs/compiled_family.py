"""A task family written in JAX, with its task in its state."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from surefoot import trees
from surefoot.envs.env import Env, Outcome, checked_step
from surefoot.envs.family import ANY_TASK, FIRST_HELD_OUT, UNREPEATABLE, as_numbers, drawn, task_spec, unlike
from surefoot.envs.simulator import GOAL_FUNCTIONS
from surefoot.errors import SurefootError


class CompiledFamily(Env):
    """`set_task` is traced on a shallow copy of the family, so each environment in a batch has its own task.

    `wrap` wraps the environment once its task is set. If `only` is given, every draw is that task.
    """

    def __init__(self, family: Any, wrap: Callable[[Env], Env] = lambda env: env, only: Any = None) -> None:
        self._family, self._wrap = family, wrap
        for name in ("observation_space", "action_space", "max_episode_steps", *GOAL_FUNCTIONS):
            setattr(self, name, self._find(name))
        self._like = drawn(_traced("sample_task", family.sample_task, jax.random.key(0)))
        with jax.ensure_compile_time_eval():
            first, again = (family.sample_task(jax.random.key(0)) for _ in range(2))
        if not jax.tree.all(jax.tree.map(np.array_equal, first, again)):
            raise SurefootError(UNREPEATABLE)
        _traced("set_task", lambda task: self._set_to(task) and None, self._like)
        self._only = None if only is None else self._as_task(only, "task")
        described = _traced("describe_task", self._description, self._like)
        self.tasks = task_spec(self._find, described.size, self._prior().size, compiled=True)
        if self.tasks.num_tasks:
            self.tasks.check_index(family.task_index(first))
        given = family.eval_tasks if self.tasks.num_eval_tasks else ()
        listed = [self._as_task(task, "Each of eval_tasks") for task in given]
        self._held_out = jax.tree.map(lambda *parts: np.stack(parts), *listed) if listed else None

    def wrapped(self, wrap: Callable[[Env], Env]) -> "CompiledFamily":
        return CompiledFamily(self._family, lambda env: wrap(self._wrap(env)), self._only)

    def held_to(self, task: Any) -> "CompiledFamily":
        return CompiledFamily(self._family, self._wrap, task)

    def reset(self, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        return self.begin(jnp.int32(ANY_TASK), key)

    def begin(self, number: Int[Array, ""], key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        """The first episode of the task with that number."""
        task_key, key = jax.random.split(key)
        task = self.task(jnp.where(number == ANY_TASK, jax.random.randint(task_key, (), 0, FIRST_HELD_OUT), number))
        inner, observation = self._set_to(task).reset(key)
        return {"inner": inner, "task": task, "number": number, "belief": self._prior()}, observation

    def next_episode(self, state: PyTree, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        """The episode after one that ended in `state`. A numbered task stays, and so does the belief about it."""
        fresh, observation = self.begin(state["number"], key)
        belief = jnp.where(state["number"] == ANY_TASK, fresh["belief"], state["belief"])
        return fresh | {"belief": belief}, observation

    def step(self, state: PyTree, action: PyTree, key: PRNGKeyArray) -> tuple[PyTree, Outcome]:
        inner, outcome = checked_step(self._set_to(state["task"]), state["inner"], action, key)
        belief = state["belief"]
        if self.tasks.belief_size:
            belief = self._family.update_belief(belief, action, outcome.reward, outcome.observation)
            if jnp.asarray(belief).shape != state["belief"].shape:
                raise SurefootError(f"update_belief must keep the shape of prior_belief, {state['belief'].shape}.")
        return state | {"inner": inner, "belief": jnp.asarray(belief, jnp.float32)}, outcome

    def action_mask(self, state: PyTree) -> PyTree:
        return self._set_to(state["task"]).action_mask(state["inner"])

    def task(self, number: Int[Array, ""]) -> PyTree:
        if self._only is not None:
            return jax.tree.map(jnp.asarray, self._only)
        own = jax.tree.map(jnp.asarray, self._family.sample_task(jax.random.key(number)))
        if self._held_out is None:
            return own
        turn = (number - FIRST_HELD_OUT) % self.tasks.num_eval_tasks
        listed = jax.tree.map(lambda stack: jnp.asarray(stack)[turn], self._held_out)
        return trees.select(number >= FIRST_HELD_OUT, listed, own)

    def hints(self, state: PyTree) -> Float[Array, " hint"]:
        index = self._family.task_index(state["task"]) if self.tasks.num_tasks else ()
        parts = self._description(state["task"]), state["belief"], index
        return jnp.concatenate([jnp.asarray(part, jnp.float32).ravel() for part in parts])

    def _find(self, name: str) -> Any:
        return getattr(self._family, name, None)

    def _description(self, task: PyTree) -> Array:
        return jnp.asarray(self._family.describe_task(task) if self._find("describe_task") else (), jnp.float32)

    def _prior(self) -> Array:
        prior = self._find("prior_belief")
        return jnp.asarray(as_numbers(() if prior is None else prior, "prior_belief"), jnp.float32)

    def _set_to(self, task: PyTree) -> Env:
        env = copy.copy(self._family)
        returned = env.set_task(task)
        return self._wrap(returned if isinstance(returned, Env) else env)

    def _as_task(self, given: Any, name: str) -> PyTree:
        def convert(like: Any, part: Any) -> Any:
            if isinstance(like, tuple | list):  # JSON has no tuples.
                parts = [convert(*pair) for pair in zip(like, part, strict=True)]
                return jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(parts))
            if not isinstance(like, jax.ShapeDtypeStruct):
                return jax.tree.map(convert, like, part, is_leaf=lambda node: node is not like)
            array = np.asarray(part, like.dtype)
            if array.shape != like.shape or (like.dtype.kind != "f" and np.any(array != np.asarray(part))):
                raise ValueError
            return array

        try:
            return convert(self._like, given)
        except (TypeError, ValueError, OverflowError):
            form = jax.tree.map(lambda like: f"{like.dtype} of shape {like.shape}", self._like)
            raise unlike(name, form, given) from None


def _traced(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return jax.eval_shape(function, *arguments)
    except (TypeError, AttributeError) as error:
        raise SurefootError(
            f"The family's {name} could not be traced ({error}). In a surefoot.Env, sample_task takes a JAX key and "
            "returns arrays, as in `return jax.random.uniform(key, (2,))`. set_task cannot branch on them."
        ) from error
