"""A source of perturbed copies."""

import copy
from functools import partial

from surefoot.envs.python.perturbed import make_perturbed, perturb
from surefoot.envs.sources import CompiledSource, FactorySource, Source
from surefoot.errors import SettingError


def perturbed(source: Source, share: float, seed: int) -> Source:
    if not share:
        return source
    if isinstance(source, CompiledSource):
        # Deep, because the real environment may be this very object, and `perturb` may write into its arrays.
        return CompiledSource(perturb(copy.deepcopy(source.env), share, seed), source.spec.log_info)
    if isinstance(source, FactorySource):
        factory = partial(make_perturbed, source.factory, share, seed)
        return FactorySource(factory, source.spec, source.step_seconds, source.python)
    raise SettingError(
        "perturbation changes copies of its own, and not an instance or a vector environment. Give an id, a class or a "
        "factory of single environments.",
        "perturbation",
    )
