"""NaNs and other invalid values. Compiled code cannot raise, so it records each environment's first fault."""

from collections.abc import Iterator, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from surefoot.envs.masks import allows_nothing
from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SurefootError

_ACTION, _REWARD, _COST, _MASK, _FIRST_LEAF = range(1, 6)


class FaultError(SurefootError):
    """An invalid value, such as NaN. It ends only one seed's run, whereas any other error ends them all."""


class Faults(eqx.Module):
    """The code of each environment's first fault (0 for none), and the step at which it occurred."""

    code: Int[Array, " env"]
    step: Int[Array, " env"]

    @staticmethod
    def none(size: int) -> "Faults":
        return Faults(jnp.zeros(size, jnp.int32), jnp.zeros(size, jnp.int32))

    @property
    def healthy(self) -> Bool[Array, ""]:
        return jnp.all(self.code == 0)

    def after(self, spec: EnvSpec, step: Array, **seen: Any) -> "Faults":
        """Add any new faults in `seen`, whose keys are the keyword arguments of `fault_codes`."""
        clean = self.code == 0
        return Faults(jnp.where(clean, fault_codes(spec, jnp, **seen), self.code), jnp.where(clean, step, self.step))

    def raise_earliest(self, spec: EnvSpec) -> None:
        codes, steps = np.asarray(self.code), np.asarray(self.step)
        if codes.any():
            env = min(np.flatnonzero(codes), key=lambda env: steps[env])
            when = f"at its step {steps[env]}" if steps[env] else "at its first reset"
            raise fault_error(spec, codes[env], f"environment {env} of {len(codes)} (counting from 0) {when}")


def fault_codes(
    spec: EnvSpec,
    xp: Any,
    *,
    action: Sequence[Any] = (),
    reward: Any = None,
    costs: Any = None,
    successor: Sequence[Any] = (),
    observation: Sequence[Any] = (),
    mask: Any = None,
    stored: Sequence[Any] = (),
) -> Any:
    """For each environment, the code of the first fault in the given values, or 0. `xp` is NumPy or `jax.numpy`.

    `stored` are observations that will be kept in their space's own dtype, and so must fit it.
    """

    def checks() -> Iterator[tuple[Any, Any]]:
        """Some codes, and what is wrong, shaped (environment, code, ...)."""
        for indices, _, parts in spec.actions.alike(action, xp):
            yield np.full_like(indices, _ACTION), ~xp.isfinite(parts)
        for code, values in ((_REWARD, reward), (_COST, costs)):
            if values is not None:
                yield np.int32(code), ~xp.isfinite(values[:, None])
        for leaves in (successor, observation):
            for indices, leaf, parts in spec.observations.alike(leaves, xp):
                if leaf.is_float:
                    yield _FIRST_LEAF + indices, ~xp.isfinite(parts)
                elif leaf.kind != "Box":
                    yield _FIRST_LEAF + indices, (parts < leaf.low) | (parts > leaf.high)
        for indices, leaf, parts in spec.observations.alike(stored, xp):
            if leaf.kind == "Box" and not leaf.is_float and np.dtype(leaf.dtype).itemsize < parts.dtype.itemsize:
                yield _FIRST_LEAF + indices, parts.astype(leaf.dtype) != parts
        if mask is not None:
            yield np.int32(_MASK), allows_nothing(mask, spec.actions, xp)[:, None]

    codes = np.int32(0)
    for own, wrong in reversed(list(checks())):
        found = xp.where(wrong.any(axis=tuple(range(2, wrong.ndim))), own, np.int32(0)).max(axis=1)
        codes = xp.where(found > 0, found, codes)
    return codes


def fault_error(spec: EnvSpec, code: int, where: str) -> FaultError:
    """The error for a fault code. `where` names the environment or episode, and the step."""
    if code == _ACTION:
        return FaultError(
            f"The policy gave an action that is NaN or infinite to {where}. If it diverged in training, lower "
            "learning_rate or max_kl."
        )
    if code == _MASK:
        return FaultError(
            f"The action mask allows nothing in {where}, although the episode has not ended. Allow at least one "
            "action, or end the episode there."
        )
    what = {_REWARD: "reward", _COST: "cost"}.get(int(code))
    if what is None:
        leaf = spec.observations.leaves[code - _FIRST_LEAF]
        what = leaf.name("observation")
        if not leaf.is_float:
            return FaultError(f"The {what} is outside its space, {leaf}, in {where}. Correct one or the other.")
    return FaultError(
        f"The environment's {what} is NaN or infinite in {where}. Make the environment return finite numbers, for "
        "instance by ending an episode whose simulation has diverged."
    )
