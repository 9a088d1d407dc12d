"""A user's own code. Tests copy this file, and each import of a copy leaves a marker beside it."""

import ctypes
import os
from pathlib import Path
from typing import Annotated, Any

import equinox as eqx
import gymnasium
import numpy as np

from surefoot.algorithms.on_policy.base import AbstractOnPolicy
from surefoot.settings import About, Settings
from surefoot.updates.step_rules import AdamDirection, StepRule, TrustRegion

Path(__file__).with_suffix(".marker").touch()


class Paid(gymnasium.Env):
    """Three steps that each pay `pay`."""

    observation_space = gymnasium.spaces.Box(0, 3, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, noisy=False, broken=False):
        self.pay, self.broken = pay, broken
        if noisy:
            print("from Python")
            os.write(1, b"from a descriptor\n")
            ctypes.CDLL(None).printf(b"from C\n")

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.broken:
            raise ZeroDivisionError("the simulator broke")
        self.count += 1
        pay = self.pay() if callable(self.pay) else self.pay
        return np.full(1, self.count, np.float32), pay, self.count == 3, False, {}


def seven():
    return 7.0


def network(space, *, key):
    return eqx.nn.Linear(1, 2, key=key)


class Rule(Settings):
    rate: Annotated[float, About("The 100% step.", above=0)] = 0.1

    def init(self, params):
        return None

    def step(self, problem, state, key):
        return problem.params + self.rate * problem.gradient, None, {}


_PARTS = {"trust_region": TrustRegion, "adam_direction": AdamDirection}


class Inert(AbstractOnPolicy):
    """It is only parsed."""

    init_learner = update = lambda self: None


class Limited(Inert):
    cost_limit: Annotated[float | tuple[float, ...], About("The most that an episode may cost.")]
    search: Annotated[StepRule, About("A part.", parts=_PARTS)] = TrustRegion(shrink=0.25)
    spare: Annotated[StepRule | None, About("A part that may be absent.", parts=_PARTS)] = None
    anything: Any = None


class Clashing(Inert):
    json: int = 1
