"""Rules for a Lagrange multiplier: it rises while a cost is over its limit, and falls while it is under."""

import math
from typing import Annotated, Any, Protocol, final, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree, ScalarLike

from surefoot import trees
from surefoot.errors import SettingError
from surefoot.experience.episode_cost import EpisodeCost
from surefoot.maths.average import TINY
from surefoot.maths.constrained import PerCost
from surefoot.maths.descent import adam_direction, adam_init
from surefoot.settings import About, Settings

_UNITS_IN_LIMIT, _UNITS_IN_DISTANCE = 60, 15

Initial = Annotated[float, About("The multiplier's initial value.", at_least=0)]
AdamRate = Annotated[float, About("Adam's learning rate: roughly the change per update.", above=0)]
Smoothing = Annotated[float, About("The exponential moving average's weight on its last value.", at_least=0, below=1)]


@runtime_checkable
class Multiplier(Protocol):
    """Any object with these two methods. Each returns the multipliers, one for each cost, and the rule's state."""

    def init(self, limit: PerCost) -> tuple[PerCost, PyTree]: ...

    def update(self, state: Any, cost: PerCost, limit: PerCost) -> tuple[PerCost, PyTree]: ...


class LagrangeState(eqx.Module):
    """The Lagrange multipliers ν, and the state of the rule that updates them."""

    multipliers: PerCost
    rule: PyTree

    @staticmethod
    def start(rule: Multiplier, count: int) -> "LagrangeState":
        return LagrangeState(*rule.init(jnp.full(count, _UNITS_IN_LIMIT, float)))

    def after(
        self,
        rule: Multiplier,
        episode_cost: EpisodeCost,
        aims: PerCost,
        limits: tuple[float, ...],
        gain: ScalarLike = 1.0,
    ) -> "LagrangeState":
        """One update of the multipliers. The rule sees each cost in its own unit, so that its gains suit any task.

        That is a 60th of the limit; or if it is more, a 15th of the cost's recent distance from its aim, so that
        neither noise nor a large violation winds the rule up.
        """
        recent = episode_cost.recent
        distance = jnp.sqrt(jnp.maximum(recent.square - 2 * aims * recent.mean + aims**2, 0))
        units = jnp.maximum(jnp.abs(jnp.array(limits, float)) / _UNITS_IN_LIMIT, distance / _UNITS_IN_DISTANCE) + TINY
        # No cost is below an aim of 0, so the multiplier could only rise, until nothing else mattered.
        aims = jnp.where((aims == 0) & (episode_cost.floor == 0), 1.0, aims / units)
        return LagrangeState(*rule.update(self.rule, aims + gain * (episode_cost.cost / units - aims), aims))


@final
class ProjectedMultiplier(Settings):
    """ν ← max(0, ν + rate·(cost − limit))."""

    rate: Annotated[float, About("The learning rate: the rise per unit of cost over the limit.", above=0)] = 0.002
    initial: Initial = 0.0

    def init(self, limit: PerCost) -> tuple[PerCost, PerCost]:
        value = jnp.full_like(limit, self.initial)
        return value, value

    def update(self, state: PerCost, cost: PerCost, limit: PerCost) -> tuple[PerCost, PerCost]:
        value = jnp.maximum(0.0, state + self.rate * (cost - limit))
        return value, value


class AdamState(eqx.Module):
    position: PerCost
    opt_state: PyTree = eqx.field(metadata=trees.stored_as("moments"))

    @staticmethod
    def at(position: PerCost) -> "AdamState":
        return AdamState(position, adam_init(position))

    def climbed(self, excess: PerCost, rate: float, floor: float) -> "AdamState":
        direction, opt_state = adam_direction(excess, self.opt_state)
        return AdamState(jnp.maximum(floor, self.position + rate * direction), opt_state)


@final
class AdamMultiplier(Settings):
    """Adam ascent on ν, clipped at zero, as in OmniSafe."""

    rate: AdamRate = 0.035
    initial: Initial = 0.001

    def init(self, limit: PerCost) -> tuple[PerCost, AdamState]:
        state = AdamState.at(jnp.full_like(limit, self.initial))
        return state.position, state

    def update(self, state: AdamState, cost: PerCost, limit: PerCost) -> tuple[PerCost, AdamState]:
        state = state.climbed(cost - limit, self.rate, floor=0.0)
        return state.position, state


@final
class SoftplusMultiplier(Settings):
    """ν = softplus(u), with Adam ascent on u (Ray et al., 2019).

    The gradient is the excess cost itself. Taken through the softplus, it would stall a small multiplier.
    """

    rate: AdamRate = 0.05
    initial: Annotated[float, About("The multiplier's initial value.", above=0)] = 1.0
    floor: Annotated[float, About("The minimum of u, so that a long safe stretch does not delay the response.")] = -5.0

    def __check_init__(self) -> None:
        # The first update would lift such a multiplier to the floor, even under the limit.
        if (first := self.initial + math.log(-math.expm1(-self.initial))) < self.floor:
            raise SettingError(
                f"initial={self.initial:g} starts u at {first:.3g}, below floor={self.floor:g}. Raise initial, or "
                "lower floor.",
                "initial",
            )

    def init(self, limit: PerCost) -> tuple[PerCost, AdamState]:
        value = jnp.full_like(limit, self.initial)
        return value, AdamState.at(value + jnp.log(-jnp.expm1(-value)))

    def update(self, state: AdamState, cost: PerCost, limit: PerCost) -> tuple[PerCost, AdamState]:
        state = state.climbed(cost - limit, self.rate, self.floor)
        return jax.nn.softplus(state.position), state


class PIDState(eqx.Module):
    integral: PerCost
    excess: PerCost
    history: Float[Array, "delay cost"]
    """The smoothed cost after each of the last updates, oldest first."""
    started: Bool[Array, ""]


@final
class PIDMultiplier(Settings):
    """A PID controller, which damps the overshoot of the plain multiplier (Stooke et al., 2020)."""

    kp: Annotated[float, About("The proportional gain, on the smoothed excess cost.", at_least=0)] = 0.1
    ki: Annotated[float, About("The integral gain, on the running sum of the excess cost.", at_least=0)] = 0.01
    kd: Annotated[float, About("The derivative gain, on a rise in the smoothed cost.", at_least=0)] = 0.01
    p_smoothing: Smoothing = 0.5
    d_smoothing: Smoothing = 0.95
    delay: Annotated[int, About("Updates over which the derivative term is measured.", at_least=1, at_most=10_000)] = 10
    initial: Initial = 0.001
    cap: Annotated[float | None, About("The largest multiplier.", above=0)] = 100.0

    def __check_init__(self) -> None:
        if self.cap is not None and self.initial > self.cap:
            raise SettingError(
                f"initial={self.initial:g} is above cap={self.cap:g}. Lower it, or raise cap.", "initial"
            )

    def init(self, limit: PerCost) -> tuple[PerCost, PIDState]:
        value, history = jnp.full_like(limit, self.initial), jnp.zeros((self.delay, len(limit)), limit.dtype)
        return value, PIDState(value, jnp.zeros_like(limit), history, jnp.array(False))

    def update(self, state: PIDState, cost: PerCost, limit: PerCost) -> tuple[PerCost, PIDState]:
        # A history that began at zero would read the first cost as a sudden rise.
        history = jnp.where(state.started, state.history, cost)
        integral = jnp.clip(state.integral + self.ki * (cost - limit), 0.0, self.cap)
        excess = self.p_smoothing * state.excess + (1 - self.p_smoothing) * (cost - limit)
        smoothed = self.d_smoothing * history[-1] + (1 - self.d_smoothing) * cost
        rise = jnp.maximum(0.0, smoothed - history[0])
        value = jnp.clip(self.kp * excess + integral + self.kd * rise, 0.0, self.cap)
        return value, PIDState(integral, excess, jnp.concatenate([history[1:], smoothed[None]]), jnp.array(True))


MultiplierSetting = Annotated[
    Multiplier,
    About(
        "How the Lagrange multipliers follow the costs.",
        parts={
            "pid": PIDMultiplier,
            "projected": ProjectedMultiplier,
            "adam": AdamMultiplier,
            "softplus": SoftplusMultiplier,
        },
    ),
]
