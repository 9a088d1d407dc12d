"""Policy files, each of which holds all that is needed to act."""

import dataclasses
import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SurefootError
from surefoot.machine import require_working_jax
from surefoot.networks.model import AbstractModel
from surefoot.networks.network import OWN_NETWORKS, Architecture
from surefoot.networks.policy import Policy
from surefoot.paths import Location, located
from surefoot.storage.arrays import arrays_of, filled, read_arrays, write_arrays
from surefoot.storage.files import make_parent
from surefoot.storage.migrations import upgraded_arrays
from surefoot.storage.outputs import LAST, output_file

_COMPANION = "companions."
_HOMES = {
    "on-policy": "networks.model",
    "off-policy": "networks.q_model",
    "dqn": "networks.greedy",
    "on-policy team": "networks.on_policy_team",
    "evolved": "networks.evolved",
    "team": "networks.team",
    "meta": "networks.meta_model",
    "belief": "networks.belief_model",
    "graph": "graph.networks.model",
}
"""The modules of the built-in model families. Any other subclass of `AbstractModel` loads once it is imported."""


def save(policy: Policy, path: Location) -> None:
    """Write a policy to a file that `load` opens."""
    if not (isinstance(policy, Policy) and isinstance(path, str | os.PathLike)):
        raise SurefootError("save takes a policy and then a path, as in save(run.policy, 'policy.safetensors').")
    file = policy_output(path)
    make_parent(file)
    write_policy(file, policy)


def policy_output(path: Location) -> Path:
    return output_file(path, "policy", signature=rb"\"kind\": \"policy\"")


def write_policy(path: Path, policy: Policy, companions: Any = None, **notes: Any) -> None:
    """`companions` is a pytree of further arrays, which are no part of the policy."""
    header, arrays = contents_of(policy)
    arrays |= {_COMPANION + name: array for name, array in arrays_of(companions).items()}
    write_arrays(path, "policy", header | notes, arrays)


def contents_of(policy: Policy | Location) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays that a policy's file holds, or would hold. They need none of the user's code."""
    if not isinstance(policy, Policy):
        return read_policy(policy)
    model = policy.model
    sizes = dataclasses.asdict(model.architecture)
    header = {
        "spec": model.spec.to_json(),
        **{name: sizes.pop(name) for name in OWN_NETWORKS},
        "form": sizes,
        "family": model.family,
        **model.details(),
        "normalise_observations": model.normaliser.enabled,
        **policy._notes,
    }
    return header, arrays_of(model)


def read_policy(location: Location, *, companions: bool = False) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header of a policy file, or of a run folder's last policy; and the policy's arrays, or its `companions`."""
    if not isinstance(location, str | os.PathLike):
        raise SurefootError(f"Expected the path of a run folder or a policy file, not {type(location).__name__}.")
    path = located(location)
    header, arrays = read_arrays(path / LAST if path.is_dir() else path, "policy")
    wanted = (name for name in arrays if name.startswith(_COMPANION) == companions)
    return header, {name.removeprefix(_COMPANION): arrays[name] for name in wanted}


def load(path: Location, *, encoder: Any = None, actor_network: Any = None, critic_network: Any = None) -> Policy:
    """The policy in a policy file, or the last one of a run folder.

    A file never brings code with it, so any `encoder`, `actor_network` or `critic_network` of your own is given again.
    """
    require_working_jax()
    header, arrays = read_policy(path)
    given = Architecture(encoder=encoder, actor_network=actor_network, critic_network=critic_network).own_networks
    for name, reference in own_networks_in(header).items():
        if name not in given:
            raise SurefootError(
                f"The policy in {path} has your own {name}, {reference}, and a file never runs code. Pass it "
                f"again: surefoot.load(path, {name}=...)."
            )

    def make() -> AbstractModel:
        return _model_class(header["family"]).from_details(
            EnvSpec.from_json(header["spec"]),
            dataclasses.replace(architecture_in(header), **given),
            header,
            normalise_observations=header["normalise_observations"],
            key=jax.random.key(0),
        )

    try:
        skeleton = jax.eval_shape(make)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        if given:
            raise
        raise SurefootError(f"The header of {path} describes no policy. Copy it again, or restore a backup.") from None
    arrays = upgraded_arrays(arrays, header["format_version"], skeleton)
    model = filled(skeleton, arrays, path, "Pass the encoder and the networks that it was trained with, if any.")
    return Policy(model, **notes_in(header))


def notes_in(header: dict[str, Any]) -> dict[str, Any]:
    return {name: header[name] for name in ("deterministic", "cost_limits", "verdict") if name in header}


def check_spaces(policy: EnvSpec, env: EnvSpec, who: str) -> None:
    """Refuse an environment that a policy does not fit."""
    if not (policy.shows_like(env) and policy.acts_like(env)):
        remedy = "Use an environment with the same spaces."
        if policy.spaces_from_data:
            remedy = "Its spaces came from its data. Train it with the environment too, so that it has those."
        raise SurefootError(
            f"{who} is for observations {policy.observations} and actions {policy.actions}, but the environment has "
            f"{env.observations} and {env.actions}. {remedy}"
        )


def check_hints(model: AbstractModel, env: EnvSpec) -> None:
    """Refuse an environment that cannot give an oracle policy the task information that it was trained with."""
    trained, offered = (tasks and (tasks.task_size, tasks.belief_size) for tasks in (model.spec.tasks, env.tasks))
    if model.hints_read and trained != offered:
        raise SurefootError(
            f"The policy is an oracle, which is told the {' and the '.join(model.hints_read)}. Use a task family that "
            "describes its tasks and beliefs as the one that it was trained on does."
        )


def own_networks_in(table: Mapping[str, Any]) -> dict[str, Any]:
    """The entries for the user's own networks in a policy's header, a run's record or a command's flags."""
    return {name: table[name] for name in OWN_NETWORKS if table.get(name) is not None}


def architecture_in(header: dict[str, Any]) -> Architecture:
    """The architecture in a policy's header, without the user's own networks."""
    sizes: dict[str, Any] = {name: tuple(own) for name, own in header["form"].items() if isinstance(own, list)}
    return Architecture(**header["form"] | sizes)


def _model_class(family: str) -> type[AbstractModel]:
    if family in _HOMES:
        importlib.import_module(f"surefoot.{_HOMES[family]}")
    for cls in AbstractModel.__subclasses__():
        if cls.family == family:
            return cls
    raise SurefootError(f"This Surefoot has no {family!r} policies. Upgrade it to open this one.")
