"""The source of a run that steps no environment, and knows only its spaces."""

from typing import NoReturn

from surefoot.envs.simulator import EnvSpec
from surefoot.envs.sources import Need, Source
from surefoot.errors import SurefootError


class SpacesOnly(Source):
    compiled = True

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec

    def open(self, need: Need) -> NoReturn:
        raise SurefootError("This run has no environment to play in. Give it env or eval_env.")

    def goal_reward_fn(self) -> NoReturn:
        self.open(Need(1))
