"""Choosing the program for a run's devices, seeds and use of Ray, and opening its environments."""

import contextlib
from collections.abc import Callable

from surefoot.algorithms.off_policy.base import AbstractOffPolicy
from surefoot.cluster.data_parallel import require_shardable
from surefoot.cluster.peers import Peers
from surefoot.cluster.ray import Cluster
from surefoot.envs.envs import Envs
from surefoot.envs.sources import FactorySource
from surefoot.errors import SettingError
from surefoot.runs.options import RayOptions
from surefoot.runs.plan import Plan
from surefoot.runs.programs.base import AbstractProgram
from surefoot.runs.programs.cohort import Cohort
from surefoot.runs.programs.relayed import Relayed
from surefoot.runs.programs.sharded import Sharded
from surefoot.runs.programs.single import Program


def open_program(
    plan: Plan,
    seeds: int,
    ray: RayOptions,
    peers: Peers,
    pulse: Callable[[], None],
    stack: contextlib.ExitStack,
    *,
    watched: bool,
) -> AbstractProgram:
    """`stack` closes whatever is opened. `watched` is as in `Need`."""
    _check(plan, ray, peers)
    algorithm, options, horizon = plan.recipe.algorithm, plan.recipe.options, plan.recipe.options.horizon
    assert options.num_envs is not None
    assert horizon is not None
    copies, workers, hire = options.num_envs // peers.count, options.workers, None
    cluster = None if ray.ray is None else stack.enter_context(Cluster(ray.ray))
    if ray.collectors:
        workers = 0
    elif cluster:
        workers, hire = workers or cluster.cpus, cluster.hire
    need = {"steps": options.steps, "entropy": (options.seed, peers.index), "watched": watched}
    envs = stack.enter_context(Envs(plan.source, copies, workers=workers, pulse=pulse, hire=hire, **need))  # type: ignore[arg-type]
    program: AbstractProgram
    if cluster and ray.collectors:
        assert isinstance(algorithm, AbstractOffPolicy)
        program = Relayed(algorithm, envs, horizon, cluster, ray.collectors, pulse)
    elif (shards := options.devices or 1) > 1:
        program = Sharded(require_shardable(algorithm), envs, horizon, shards, peers)
    else:
        program = Cohort(algorithm, envs, horizon, seeds) if seeds > 1 else Program(algorithm, envs, horizon)
    stack.callback(program.close)
    return program


def _check(plan: Plan, ray: RayOptions, peers: Peers) -> None:
    algorithm, options, source = plan.recipe.algorithm, plan.recipe.options, plan.source
    if (options.devices or 1) > 1:
        require_shardable(algorithm)
    if options.devices and options.devices % peers.count:
        raise SettingError(
            f"devices counts those of all {peers.count} processes, so it must be a multiple of that.", "devices"
        )
    if ray.ray is None:
        return
    if options.env_python:
        raise SettingError("Ray's workers run the cluster's own Python. Leave env_python out.", "env_python")
    if not ray.collectors:
        if not isinstance(source, FactorySource) or options.workers == 0:
            raise SettingError(
                "Ray has nothing to do here. Its workers take Python environments given as an id, a class or a factory "
                "of single ones. Otherwise give it seeds, or an off-policy method's collectors; or leave ray out.",
                "ray",
            )
    elif not isinstance(algorithm, AbstractOffPolicy):
        raise SettingError(
            f"collectors feed the replay of DDPG, TD3 or SAC. For {type(algorithm).__name__}, ask for workers instead.",
            "collectors",
        )
    elif source.fixed_size is not None or options.workers:
        raise SettingError(
            "Each collector makes and steps its own copies. Pass an id, a class or a factory of single environments, "
            "and leave workers out.",
            "collectors",
        )
