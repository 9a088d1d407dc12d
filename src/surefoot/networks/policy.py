"""The trained policy, as users hold it."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from surefoot import trees
from surefoot.envs.batch import Leaves, View
from surefoot.envs.masks import allows_nothing, find_mask, flatten_mask
from surefoot.envs.team import ALLOWED, team_of
from surefoot.errors import SurefootError, SurefootWarning
from surefoot.networks.model import AbstractModel, PreviousStep
from surefoot.networks.network import Memory
from surefoot.networks.player import Player

_NO_MASK = "This policy was trained with action masks. Pass action_mask, or it may choose a forbidden action."


class Policy:
    """Takes raw observations, one or a batch, and gives actions that the environment accepts.

    `deterministic` is the policy's own mode: greedy, unless a cost limit was only shown to hold when sampling.
    `cost_limits` are those that it was trained under.
    """

    def __init__(
        self,
        model: AbstractModel,
        *,
        deterministic: bool = True,
        cost_limits: Sequence[float] = (),
        verdict: dict[str, Any] | None = None,
    ) -> None:
        self._model, self._spec, self._recurrent = model, model.spec, model.remembers
        self.deterministic, self.cost_limits, self._verdict = deterministic, tuple(cost_limits), verdict
        self._arrays, structure = jax.tree.flatten(model)
        self._decide, self._appraise = _compiled(structure)
        self._random = np.random.default_rng()

    @property
    def model(self) -> AbstractModel:
        """The internal model, which is not public API. It is read-only, since acting uses its flattened arrays."""
        return self._model

    @property
    def verdict(self) -> dict[str, Any] | None:
        """The contents of verdict.json, or None unless the policy has been judged in its current mode."""
        return self._verdict if self._verdict and self._verdict["deterministic"] == self.deterministic else None

    @property
    def recurrent(self) -> bool:
        """Whether it has a hidden state, and so acts through `start()`."""
        return self._recurrent

    def act(self, observation: Any, *, deterministic: bool | None = None, action_mask: Any = None) -> Any:
        """The action for an observation, or a batch of actions for a batch.

        A team takes a dict by agent, of whoever is present, and returns one. Its `action_mask` is such a dict too.
        """
        if self.recurrent:
            raise SurefootError(
                "This policy has memory, so one observation is not enough. Call actor = policy.start() when an "
                "episode or a trial begins, and then actor.act(observation, reward) at each step."
            )
        return self._act(observation, deterministic, action_mask, None, self._random)[0]

    def start(self, *, seed: int | None = None) -> Player:
        """A stateful actor with a fresh hidden state, for one trial. `seed` fixes the actions that it samples."""
        return Player(self, np.random.default_rng(seed))

    def value(self, observation: Any, *, action_mask: Any = None) -> Any:
        """The critic's estimate of the discounted return, in reward units. With memory, as at an episode's start.

        DQN and SAC value the greedy action, so they need any `action_mask`.
        """
        if not self.model.has_values:
            raise SurefootError(
                "This policy has no critic of an observation, so it has no values. For one agent, on-policy methods "
                "have one unless critic=False, and so do DQN, DDPG, TD3 and SAC."
            )
        parts, batch = self._read(observation)
        mask = self._read_mask(observation, action_mask, batch) if self.model.values_need_masks else None
        values = np.asarray(self._appraise(self._arrays, parts, mask))
        return values if batch else float(values[0])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Policy):
            return NotImplemented
        ours, theirs = trees.named_arrays(self.model), trees.named_arrays(other.model)
        return (
            (self.model.spec, self.model.architecture, self.model.details(), self.deterministic, ours.keys())
            == (other.model.spec, other.model.architecture, other.model.details(), other.deterministic, theirs.keys())
        ) and all(np.array_equal(array, theirs[name]) for name, array in ours.items())

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Policy, **self._notes), (self.model,)

    def __repr__(self) -> str:
        spec = self._spec
        return f"<Policy from {spec.observations} to {spec.actions}, {'greedy' if self.deterministic else 'sampling'}>"

    @property
    def _notes(self) -> dict[str, Any]:
        """The constructor's arguments other than the model."""
        return {"deterministic": self.deterministic, "cost_limits": self.cost_limits, "verdict": self.verdict}

    def _in_mode(self, *, deterministic: bool) -> "Policy":
        return Policy(self.model, deterministic=deterministic, cost_limits=self.cost_limits)

    def _decide_rows(
        self,
        parts: Sequence[np.ndarray],
        mask: np.ndarray | None,
        memory: Memory,
        seeds: np.ndarray | None,
        previous: PreviousStep | None = None,
        hints: np.ndarray | None = None,
    ) -> tuple[list[np.ndarray], Memory]:
        """Each action leaf for a batch of narrowed observations; sampled with a seed for each row, or else greedy."""
        action, memory = self._decide(self._arrays, (tuple(parts), mask, hints), memory, previous, seeds)
        pairs = zip(self._spec.actions.leaves, action, strict=True)
        return [leaf.accepted(np.asarray(part)) for leaf, part in pairs], memory

    def _act(
        self,
        observation: Any,
        deterministic: bool | None,
        mask: Any,
        memory: Memory,
        random: np.random.Generator,
        **told: Any,
    ) -> tuple[Any, Memory]:
        if self._spec.agents:
            return self._act_as_team(observation, deterministic, mask, memory, random)
        parts, batch = self._read(observation)
        rows = _rows_of(parts, memory)
        seeds, mask = self._seeds(deterministic, rows, random), self._read_mask(observation, mask, batch)
        action, memory = self._decide_rows(parts, mask, memory, seeds, **told)
        return self._nested(action, batch), memory

    def _act_as_team(
        self, observations: Any, deterministic: bool | None, masks: Any, memory: Memory, random: np.random.Generator
    ) -> tuple[Any, Memory]:
        if isinstance(observations, Mapping) and not observations:
            return {}, memory
        joint, masked = team_of(self._spec).read(observations, masks)
        if self._spec.masked and not masked:
            warnings.warn(_NO_MASK, SurefootWarning, stacklevel=4)
        parts, batch = self._read(joint)
        if ALLOWED in joint:
            self._require_a_choice(np.atleast_2d(team_of(self._spec).flat_mask(joint[ALLOWED])))
        seeds = self._seeds(deterministic, _rows_of(parts, memory), random)
        action, memory = self._decide_rows(parts, None, memory, seeds)
        everyone = self._nested(action, batch)
        return {agent: everyone[agent] for agent in observations}, memory

    def _seeds(self, deterministic: bool | None, rows: int, random: np.random.Generator) -> np.ndarray | None:
        greedy = self.deterministic if deterministic is None else deterministic
        return None if greedy else random.integers(2**32, size=rows, dtype=np.uint32)

    def _nested(self, action: list[np.ndarray], batch: tuple[int, ...]) -> Any:
        actions = self._spec.actions
        if batch:
            return actions.join(action)
        pairs = zip(actions.leaves, action, strict=True)
        return actions.join([part.item() if leaf.kind == "Discrete" else part[0] for leaf, part in pairs])

    def _read(self, observation: Any) -> tuple[tuple[np.ndarray, ...], tuple[int, ...]]:
        """The observation's leaves with one batch axis, and the batch shape that it came with."""
        space, parts, batch = self._spec.observations, [], None
        for leaf, given in zip(space.leaves, space.split(observation), strict=True):
            try:
                part = np.asarray(given, None if leaf.is_float or leaf.is_image else np.float64)
                if part.dtype.kind not in "biuf":
                    raise TypeError
            except (TypeError, ValueError):
                raise SurefootError(
                    f"The {leaf.name('observation')} must be an array in {leaf}, but it is {given!r}. If it came from "
                    "env.reset(), that returns (observation, info)."
                ) from None
            if batch is None:
                batch = part.shape[:1] if part.ndim > len(leaf.shape) else ()
            if part.shape != batch + leaf.shape:
                raise leaf.wrong_shape("observation", part.shape)
            if part.dtype.kind == "f" and not np.isfinite(part).all():
                raise SurefootError(
                    f"The {leaf.name('observation')} holds NaN or infinity. A policy needs finite numbers."
                )
            whole = leaf.kind != "Box" or (leaf.is_image and part.dtype != np.uint8)
            if whole and np.any((part < leaf.low) | (part > leaf.high) | (part % 1 != 0)):
                found = "not whole numbers from 0 to 255" if leaf.is_image else given
                raise SurefootError(f"The {leaf.name('observation')} is {found}, which is outside its space, {leaf}.")
            parts.append(part.reshape(*(batch or (1,)), *leaf.shape))
        return self._spec.narrowed(parts), batch or ()

    def _read_mask(self, observation: Any, mask: Any, batch: tuple[int, ...]) -> np.ndarray | None:
        spec = self._spec
        if mask is None and isinstance(observation, Mapping):
            mask = find_mask(observation, {})
        if mask is None:
            if spec.masked:
                warnings.warn(_NO_MASK, SurefootWarning, stacklevel=4)
            return None
        flat = np.atleast_2d(flatten_mask(mask, spec.actions, batch))
        self._require_a_choice(flat)
        return flat

    def _require_a_choice(self, mask: np.ndarray) -> None:
        if allows_nothing(mask, self._spec.actions).any():
            raise SurefootError("The action mask allows nothing. Allow at least one action.")


def _rows_of(parts: Sequence[np.ndarray], memory: Memory) -> int:
    if memory is not None and (began := len(jax.tree.leaves(memory)[0])) != len(parts[0]):
        raise SurefootError(f"This actor began with {began} observation(s) at a time, not {len(parts[0])}.")
    return len(parts[0])


@functools.lru_cache(maxsize=32)
def _compiled(structure: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Compiled functions of a model's flat arrays, shared by policies of one structure. A call walks no tree."""

    def decide(
        arrays: list[Array], view: tuple[Any, ...], memory: Any, previous: PreviousStep | None, seeds: Array | None
    ) -> Any:
        keys = None if seeds is None else jax.vmap(jax.random.key)(seeds)
        return jax.tree.unflatten(structure, arrays).act(View(*view), memory, previous, keys)

    def appraise(arrays: list[Array], observation: Leaves, mask: Array | None) -> Array:
        return jax.tree.unflatten(structure, arrays).value(observation, mask)

    return jax.jit(decide), jax.jit(appraise)
