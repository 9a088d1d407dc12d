"""Environment ids as people type them."""

import gymnasium

from surefoot import own_code
from surefoot.conversion import fold
from surefoot.envs.python.making import import_provider, registered_id
from surefoot.envs.resolve import LIBRARIES, with_library
from surefoot.envs.tasks import TASKS


def spelled_out(name: str, *, must_exist: bool) -> str:
    """The id that `name` means, in its own letter case and with its version. Other names are left as they are."""
    name = with_library(name.strip())
    if own_code.is_reference(name) or name.partition("/")[0] in LIBRARIES:
        return name
    if must_exist:
        import_provider(name)
    ids = [known for id_ in (*gymnasium.registry, *TASKS) for known in (id_, id_.rpartition("-v")[0]) if known]
    spellings = {known for known in ids if fold(known) == fold(name)}
    if len(spellings) == 1:
        (name,) = spellings
    return registered_id(name, TASKS) if must_exist or name in spellings else name
