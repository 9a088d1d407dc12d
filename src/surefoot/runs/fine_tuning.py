"""Starting a run from a trained policy."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from surefoot.envs.simulator import EnvSpec
from surefoot.errors import SurefootError
from surefoot.networks.model import AbstractModel
from surefoot.networks.network import Architecture
from surefoot.networks.policy import Policy
from surefoot.paths import Location
from surefoot.runs.arrays import FORMAT_VERSION, arrays_of, filled
from surefoot.runs.migrations import upgraded_arrays
from surefoot.runs.policy_file import check_spaces, family_in, family_of, form_in, read_policy
from surefoot.settings import plain

_MUST_MATCH = {"relative_goals": False, "bounded_mean": False, "sharing": None, "design": None}
"""Settings that change what weights mean, and their values in a policy that does not say."""
_OPTIONAL = ("critic.", "critics.1.", "state_critic.", "log_rates.")
"""Parts that `start_from` carries over only where both policies have them."""


class Contents(NamedTuple):
    """What can be known of a policy without the user's code."""

    family: str
    spec: EnvSpec
    form: Architecture
    arrays: dict[str, np.ndarray]
    details: Mapping[str, Any]


def contents(policy: Policy | Location) -> Contents:
    if isinstance(policy, Policy):
        model = policy.model
        return Contents(family_of(model), model.spec, model.form, arrays_of(model), model.details())
    header, arrays = read_policy(policy)
    return Contents(family_in(header), EnvSpec.from_json(header["spec"]), form_in(header), arrays, header)


def started_from(fresh: AbstractModel, start: Policy | Location) -> AbstractModel:
    """`fresh`, with the weights and the normaliser of another policy."""
    family, spec, form, arrays, details = contents(start)
    check_spaces(spec, fresh.spec, "start_from")
    if spec.agents != fresh.spec.agents:
        raise SurefootError(f"start_from has its agents in the order {list(spec.agents)}. List possible_agents so too.")
    if family != family_of(fresh):
        if (adopted := fresh.adopting(arrays, family)) is None:
            raise SurefootError(
                f"start_from is a policy of the {family} family, whose networks do not fit this algorithm's "
                f"({family_of(fresh)}). Fine-tune it with an algorithm of its own family."
            )
        arrays = adopted
    for setting, absent in _MUST_MATCH.items():
        if (theirs := plain(details.get(setting, absent))) != plain(fresh.details().get(setting, absent)):
            raise SurefootError(f"start_from has {setting}={theirs!r}, which its weights rest on. Train with that too.")
    if details.get("graph") != fresh.details().get("graph"):
        raise SurefootError("start_from walks a graph with other names or training facts. Train afresh on these.")
    if form != fresh.form:
        memory = f", recurrent=True, memory_size={form.memory_size}" if form.memory_size else ""
        memory = memory or (", recurrent=False" if fresh.form.memory_size else "")
        raise SurefootError(
            f"start_from has a network of another form. Train with hidden_sizes={form.hidden_sizes}, "
            f"activation={form.activation!r}{memory}."
        )
    own = arrays_of(fresh)
    if details.get("normalise_observations", fresh.normaliser.enabled) == fresh.normaliser.enabled:
        arrays = upgraded_arrays(arrays, details.get("format_version", FORMAT_VERSION), fresh)
    for part in _OPTIONAL:
        if not all(any(name.startswith(part) for name in names) for names in (own, arrays)):
            arrays = {name: array for name, array in arrays.items() if not name.startswith(part)}
            arrays |= {name: array for name, array in own.items() if name.startswith(part)}
    remedy = "Train with the kind of actor, the encoder and the normalise_observations that it had."
    return filled(fresh, arrays, "start_from", remedy)
