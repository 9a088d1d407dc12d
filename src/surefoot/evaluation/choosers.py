"""What selects the actions in an evaluation: a policy, or the user's function."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import numpy as np

from surefoot import own_code
from surefoot.envs.batch import Leaves, Result, View
from surefoot.envs.compiled_simulator import CompiledSimulator, Paid
from surefoot.envs.python.probe import mild_action
from surefoot.envs.simulator import Agent, EnvSpec, Records
from surefoot.envs.spaces import Leaf
from surefoot.envs.team import AGENTS, ALLOWED, PRESENT, team_of
from surefoot.errors import SurefootError
from surefoot.networks.model import PreviousStep
from surefoot.networks.policy import Policy

Choose = Callable[[Records], list[np.ndarray]]
"""Maps the environments' records to a batch of each action leaf."""
_SEED_STRIDE = np.uint32(0x9E3779B9)
"""An odd stride visits every seed before it repeats one."""


@dataclasses.dataclass
class PolicyChooser:
    """Asks a policy for every environment's action: deterministic, or sampled from a seed for each."""

    policy: Policy
    masked: bool
    seeds: np.ndarray | None
    memory: Any = None

    def __call__(self, records: Records) -> list[np.ndarray]:
        if self.seeds is not None:
            self.seeds = self.seeds + _SEED_STRIDE
        mask = records.mask.copy() if self.masked else None
        spec, previous = self.policy.model.spec, None
        if self.memory is not None:
            ended = records.terminated | records.truncated
            previous = PreviousStep(records.reward.astype(np.float32), spec.narrowed(records.successor), ended)
        hints = records.hints.astype(np.float32) if self.policy.model.hints_read else None
        observation = spec.narrowed(records.observation)
        action, self.memory = self.policy._decide_rows(observation, mask, self.memory, self.seeds, previous, hints)
        return action

    def coast(self, simulator: CompiledSimulator, active: np.ndarray, most: int) -> Paid:
        """Have the simulator take many steps at once, choosing as this does."""
        policy = self.policy
        choose = _TracedChooser(policy._decide, policy._arrays, bool(policy.model.hints_read))
        (self.memory, self.seeds), paid = simulator.coast(choose, (self.memory, self.seeds), active, most)
        return paid


class _TracedChooser(eqx.Module):
    decide: Callable[..., Any] = eqx.field(static=True)
    arrays: list[Any]
    reads_hints: bool = eqx.field(static=True)

    def __call__(self, state: Any, view: View, last: Result) -> tuple[Leaves, Any]:
        memory, seeds = state[0], None if state[1] is None else state[1] + _SEED_STRIDE
        previous = PreviousStep(last.reward, last.successor, last.terminated | last.truncated)
        seen = view.observation, view.mask, view.hints if self.reads_hints else None
        action, memory = self.decide(self.arrays, seen, memory, None if memory is None else previous, seeds)
        return tuple(action), (memory, seeds)


class FunctionChooser:
    """Asks a function for the first environment's action. Any others in a vector environment get a `mild_action`.

    It serves one episode or trial, and begins by resetting a controller that has state.
    """

    def __init__(self, function: Callable[..., Any], spec: EnvSpec) -> None:
        self._function, self._spec, self._wants_mask = function, spec, False
        _reset(function)
        with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
            self._wants_mask = "action_mask" in inspect.signature(function).parameters

    def __call__(self, records: Records) -> list[np.ndarray]:
        spec = self._spec
        rows = [self.one([batch[0] for batch in records.observation], records.mask[0].copy() if spec.masked else None)]
        rows += [mild_action(spec.actions, mask if spec.masked else None) for mask in records.mask[1:]]
        return [np.concatenate(column) for column in zip(*rows, strict=True)]

    def one(self, parts: Sequence[np.ndarray], mask: np.ndarray | None) -> list[np.ndarray]:
        """The action for the leaves of one observation, as a batch of one."""
        spec, pairs = self._spec, zip(self._spec.observations.leaves, parts, strict=True)
        observation = spec.observations.join(
            [int(part) if leaf.kind == "Discrete" else part.copy() for leaf, part in pairs]
        )
        chosen = self._ask_for_team(observation) if spec.agents else self._ask(observation, mask)
        return [_action_leaf(*pair) for pair in zip(spec.actions.leaves, spec.actions.split(chosen), strict=True)]

    def _ask(self, observation: Any, mask: Any) -> Any:
        return self._function(observation, **{"action_mask": mask} if self._wants_mask else {})

    def _ask_for_team(self, joint: Any) -> dict[Agent, Any]:
        """Call the function with the observations of the agents that are present, and return the joint action."""
        spec = self._spec
        seen = {agent: joint[AGENTS][agent] for agent, there in zip(spec.agents, joint[PRESENT], strict=True) if there}
        masks = {agent: mask.astype(bool) for agent, mask in joint.get(ALLOWED, {}).items() if agent in seen}
        # An agent that joins later may bring the only masks, which the spec cannot know of.
        chosen = self._ask(seen, masks if spec.masked or not all(mask.all() for mask in masks.values()) else None)
        team_of(spec).require_dict(chosen, "action")
        if missing := [agent for agent in seen if agent not in chosen]:
            raise SurefootError(
                f"The function returned no action for {missing}. Return one for each agent it is shown."
            )
        return spec.actions.rows(mild_action(spec.actions, None))[0] | {agent: chosen[agent] for agent in seen}


def _reset(controller: Any) -> None:
    while isinstance(controller, functools.partial):
        controller = controller.func
    owner = controller if hasattr(controller, "reset") else getattr(controller, "__self__", None)
    is_environment = hasattr(owner, "observation_space") and hasattr(owner, "step")  # It may have an expert method.
    if callable(reset := getattr(owner, "reset", None)) and not is_environment and own_code.takes(reset):
        reset()


def _action_leaf(leaf: Leaf, given: Any) -> np.ndarray:
    """A function's action as a batch of one. Continuous actions are clipped to their bounds, as a policy's are."""
    try:
        part = None if given is None else np.asarray(given, float).reshape(1, *leaf.shape)
    except (TypeError, ValueError):
        part = None
    if part is None or (leaf.is_discrete and not np.all((leaf.low <= part) & (part <= leaf.high) & (part % 1 == 0))):
        raise SurefootError(f"The function returned {given!r} as the {leaf.name('action')}, which must be in {leaf}.")
    if leaf.is_discrete:
        return part.astype(leaf.dtype)
    return np.where(np.isfinite(part), np.clip(part, leaf.low, leaf.high), part)  # Clipping would hide an infinity.
