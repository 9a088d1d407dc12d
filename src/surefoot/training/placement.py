"""Choosing the program for a run's devices, seeds and use of Ray, and opening its environments."""

import contextlib
from collections.abc import Callable

from surefoot.envs.envs import Envs
from surefoot.errors import SettingError
from surefoot.options import RayOptions
from surefoot.training.cluster.data_parallel import require_shardable
from surefoot.training.cluster.peers import Peers
from surefoot.training.cluster.ray import Cluster
from surefoot.training.programs.base import AbstractProgram
from surefoot.training.programs.ray_off_policy import RayOffPolicy
from surefoot.training.programs.sharded import Sharded
from surefoot.training.programs.single import Program
from surefoot.training.programs.vmapped_seeds import VmappedSeeds
from surefoot.training.spec import RunSpec


def open_program(
    spec: RunSpec,
    seeds: int,
    ray: RayOptions,
    peers: Peers,
    pulse: Callable[[], None],
    stack: contextlib.ExitStack,
    *,
    watched: bool,
) -> AbstractProgram:
    """`stack` closes whatever is opened. `watched` is as in `Need`."""
    _check(spec, ray, peers)
    algorithm, options, horizon = spec.algorithm, spec.options, spec.options.horizon
    assert options.num_envs is not None
    assert horizon is not None
    size, workers, hire = options.num_envs // peers.count, options.workers, None
    cluster = None if ray.ray is None else stack.enter_context(Cluster(ray.ray))
    if ray.collectors:
        workers = 0
    elif cluster:
        workers, hire = workers or cluster.cpus, cluster.hire
    need = {"steps": options.steps, "entropy": (options.seed, peers.index), "watched": watched}
    envs = stack.enter_context(Envs(spec.environments.source, size, workers=workers, pulse=pulse, hire=hire, **need))
    program: AbstractProgram
    if cluster and ray.collectors and (driver := algorithm.replay_driver):
        program = RayOffPolicy(driver, envs, horizon, cluster, ray.collectors, pulse)
    elif (shards := options.devices or 1) > 1:
        program = Sharded(algorithm, envs, horizon, shards, peers)
    else:
        program = VmappedSeeds(algorithm, envs, horizon, seeds) if seeds > 1 else Program(algorithm, envs, horizon)
    stack.callback(program.close)
    return program


def _check(spec: RunSpec, ray: RayOptions, peers: Peers) -> None:
    algorithm, options, source = spec.algorithm, spec.options, spec.environments.source
    if (source.spec.starts_from_controller or source.spec.logged_steps) and (
        ray.collectors or (options.devices or 1) > 1
    ):
        raise SettingError(
            "A run with data, or from a controller, takes neither devices nor collectors. Train it on one device for a "
            "while, and then start_from that run.",
            "collectors" if ray.collectors else "devices",
        )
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
        if not source.takes_workers or options.workers == 0:
            raise SettingError(
                "Ray has nothing to do here. Its workers take Python environments given as an id, a class or a factory "
                "of single ones. Otherwise give it seeds, or an off-policy method's collectors; or leave ray out.",
                "ray",
            )
    elif algorithm.replay_driver is None:
        raise SettingError(
            f"collectors feed a replay buffer, as DQN, DDPG, TD3, SAC, MADDPG and MATD3 have. For "
            f"{type(algorithm).__name__}, ask for workers instead.",
            "collectors",
        )
    elif source.fixed_size is not None or options.workers:
        raise SettingError(
            "Each collector makes its own environments. Pass an id, a class or a factory of single environments, "
            "and leave workers out.",
            "collectors",
        )
