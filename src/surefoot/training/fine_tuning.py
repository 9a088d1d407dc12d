"""Starting a run from a trained policy."""

from collections.abc import Collection, Mapping
from typing import Any

from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SurefootError
from surefoot.networks.model import AbstractModel
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.paths import Location
from surefoot.settings import plain
from surefoot.storage.arrays import FORMAT_VERSION, arrays_of, filled
from surefoot.storage.migrations import upgraded_arrays
from surefoot.storage.policy_file import architecture_in, check_spaces, contents_of

_OF_HTRPO = ("goal_distances", "skip_connection")
_MUST_MATCH = dict.fromkeys(("relative_goals", "bounded_mean", *_OF_HTRPO), False) | dict.fromkeys(
    ("sharing", "design", "dueling", "embedding_size", "scorer", "scorer_size")
)
"""Settings that change what weights mean, and their values for a policy that does not record them."""
_OPTIONAL = ("critic.", "critics.1.", "state_critic.", "actor.penalty.", "normaliser.state.", "log_rates.")
"""Parts that `start_from` carries over only where both policies have them."""
_CRITICS_KIND = ("share_encoder", "categorical", "central", "state_size", "costs")
"""Where one of these details differs, the critics start afresh."""


def started_from(fresh: AbstractModel, start: Policy | Location, idle: Collection[str] = ()) -> AbstractModel:
    """`fresh`, with the weights and the normaliser of another policy. Settings that are `idle` need not match."""
    details, arrays = contents_of(start)
    family, spec, architecture = details["family"], EnvSpec.from_json(details["spec"]), architecture_in(details)
    check_spaces(spec, fresh.spec, "start_from")
    if spec.actions != fresh.spec.actions:
        raise SurefootError(
            f"start_from took its actions' range, {spec.actions}, from its data, and its weights rest on that. Give "
            "the environment as eval_env, and not as env."
        )
    if spec.agents != fresh.spec.agents:
        raise SurefootError(f"start_from has its agents in the order {list(spec.agents)}. List possible_agents so too.")
    if family != fresh.family:
        if (adopted := fresh.adopting(arrays, family)) is None:
            raise SurefootError(
                f"start_from is a policy of the {family} family, whose networks do not fit this algorithm's "
                f"({fresh.family}). Fine-tune it with an algorithm of its own family."
            )
        arrays = adopted
    theirs, ours = _settled(details, architecture, idle), _settled(fresh.details(), fresh.architecture, idle)
    if unlike := [name for name in _MUST_MATCH if theirs[name] != ours[name]]:
        advice = " Only HTRPO has such settings, so turn them off for a policy that another method will start from."
        raise SurefootError(
            f"start_from has {' and '.join(f'{name}={theirs[name]!r}' for name in unlike)}, which its weights rest on. "
            f"Train with that too.{advice * any(name in _OF_HTRPO for name in unlike)}"
        )
    if details.get("graph") != fresh.details().get("graph"):
        raise SurefootError("start_from walks a graph with other names or training facts. Train afresh on these.")
    shape = ["memory_size", *({"hidden_sizes", "activation"} - set(idle))]
    if any(getattr(architecture, name) != getattr(fresh.architecture, name) for name in shape):
        memory = f", recurrent=True, memory_size={architecture.memory_size}" if architecture.memory_size else ""
        memory = memory or (", recurrent=False" if fresh.architecture.memory_size else "")
        raise SurefootError(
            f"start_from has a network of another shape. Train with hidden_sizes={architecture.hidden_sizes}, "
            f"activation={architecture.activation!r}{memory}."
        )
    own = arrays_of(fresh)
    if details["normalise_observations"] == fresh.normaliser.enabled:
        arrays = upgraded_arrays(arrays, details.get("format_version", FORMAT_VERSION), fresh)
    alike = all((details.get(name) or None) == (fresh.details().get(name) or None) for name in _CRITICS_KIND)
    for part in _OPTIONAL if alike else ("critic.", "critics.", *_OPTIONAL):
        if not (alike and all(any(name.startswith(part) for name in names) for names in (own, arrays))):
            arrays = {name: array for name, array in arrays.items() if not name.startswith(part)}
            arrays |= {name: array for name, array in own.items() if name.startswith(part)}
    had = "the kind of actor, the encoder, the critic_hidden_sizes and the normalise_observations that it had"
    return filled(fresh, arrays, "start_from", f"Train with {had}.")


def _settled(details: Mapping[str, Any], architecture: Architecture, idle: Collection[str]) -> dict[str, Any]:
    """A policy's values of the settings that must match."""
    recorded = {**details, **details.get("walker", {}), **vars(architecture)}
    return {name: _without(idle, recorded.get(name, absent)) for name, absent in _MUST_MATCH.items()}


def _without(names: Collection[str], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _without(names, item) for name, item in value.items() if name not in names}
    return plain(value)
