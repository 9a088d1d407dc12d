"""Policy files: one is enough to act."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SurefootError
from surefoot.machine import require_working_jax
from surefoot.networks.belief_model import BeliefModel
from surefoot.networks.evolved import EvolvedModel
from surefoot.networks.graph_model import GraphModel
from surefoot.networks.meta_model import MetaModel
from surefoot.networks.model import AbstractModel, Model
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.networks.q_model import QModel
from surefoot.networks.team import TeamModel
from surefoot.paths import Location, located
from surefoot.runs.arrays import arrays_of, filled, read_arrays, write_arrays
from surefoot.runs.files import make_parent
from surefoot.runs.migrations import upgraded_arrays
from surefoot.runs.outputs import LAST, output_file

_MODELS: dict[str, type[AbstractModel]] = {
    "on-policy": Model,
    "off-policy": QModel,
    "evolved": EvolvedModel,
    "team": TeamModel,
    "meta": MetaModel,
    "belief": BeliefModel,
    "graph": GraphModel,
}


def save(policy: Policy, path: Location) -> None:
    """Write a policy to a file that `load` opens."""
    if not (isinstance(policy, Policy) and isinstance(path, str | os.PathLike)):
        raise SurefootError("save takes a policy and then a path, as in save(run.policy, 'policy.safetensors').")
    file = policy_output(path)
    make_parent(file)
    write_policy(file, policy)


def policy_output(path: Location) -> Path:
    return output_file(path, "policy", signature=rb"\"kind\": \"policy\"")


def write_policy(path: Path, policy: Policy, **notes: Any) -> None:
    model = policy.model
    header = {
        "spec": model.spec.to_json(),
        "form": dataclasses.asdict(model.form),
        "encoder": model.encoder_name,
        "family": family_of(model),
        **model.details(),
        "normalise_observations": model.normaliser.enabled,
        **policy._notes,
    }
    write_arrays(path, "policy", header | notes, arrays_of(model))


def read_policy(location: Location) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and arrays of a policy file, or of a run folder's last policy."""
    if not isinstance(location, str | os.PathLike):
        raise SurefootError(f"Expected the path of a run folder or a policy file, not {type(location).__name__}.")
    path = located(location)
    return read_arrays(path / LAST if path.is_dir() else path, "policy")


def load(path: Location, *, encoder: Any = None) -> Policy:
    """The policy in a policy file, or the last one of a run folder.

    A file never brings code with it, so a policy with your own `encoder` needs that class or network again.
    """
    require_working_jax()
    header, arrays = read_policy(path)
    if header["encoder"] and encoder is None:
        raise SurefootError(
            f"The policy in {path} has your own encoder, {header['encoder']}, and a file never runs code. Pass it "
            "again: surefoot.load(path, encoder=...)."
        )

    def make() -> AbstractModel:
        return _MODELS[family_in(header)].from_details(
            EnvSpec.from_json(header["spec"]),
            form_in(header),
            header,
            encoder=encoder,
            normalise_observations=header["normalise_observations"],
            key=jax.random.key(0),
        )

    try:
        skeleton = jax.eval_shape(make)
    except (KeyError, TypeError, ValueError, OverflowError):
        if encoder is not None:
            raise
        raise SurefootError(f"The header of {path} describes no policy. Copy it again, or restore a backup.") from None
    arrays = upgraded_arrays(arrays, header["format_version"], skeleton)
    model = filled(skeleton, arrays, path, "Pass the encoder that it was trained with, if any.")
    return Policy(model, **notes_in(header))


def notes_in(header: dict[str, Any]) -> dict[str, Any]:
    return {name: header[name] for name in ("deterministic", "cost_limits", "verdict") if name in header}


def check_spaces(policy: EnvSpec, env: EnvSpec, who: str) -> None:
    """Refuse an environment that a policy does not fit."""
    if not policy.shows_like(env) or policy.actions != env.actions:
        raise SurefootError(
            f"{who} is for observations {policy.observations} and actions {policy.actions}, but the environment has "
            f"{env.observations} and {env.actions}. Use an environment with the same spaces."
        )


def check_hints(model: AbstractModel, env: EnvSpec) -> None:
    """Refuse an environment that cannot tell an oracle what its training did."""

    def sizes(spec: EnvSpec) -> Any:
        return spec.tasks and (spec.tasks.task_size, spec.tasks.belief_size)

    if model.hints_read and sizes(model.spec) != sizes(env):
        raise SurefootError(
            f"The policy is an oracle, which is told the {' and the '.join(model.hints_read)}. Use a task family that "
            "describes its tasks and beliefs as the one that it was trained on does."
        )


def family_of(model: AbstractModel) -> str:
    return next(family for family, cls in _MODELS.items() if isinstance(model, cls))


def family_in(header: dict[str, Any]) -> str:
    family = header.get("family", "on-policy")
    if family not in _MODELS:
        raise SurefootError(f"This Surefoot has no {family!r} policies. Upgrade it to open this one.")
    return family


def form_in(header: dict[str, Any]) -> Architecture:
    return Architecture(**{**header["form"], "hidden_sizes": tuple(header["form"]["hidden_sizes"])})
