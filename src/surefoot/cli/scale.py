"""The flags that distribute a command over seeds, processes or Ray. They apply to one launch, so no file holds them."""

import contextlib
import re
from typing import Annotated, Any, final

from surefoot.errors import SurefootError
from surefoot.options import RayOptions
from surefoot.settings import About, Setting, Settings, settings_of
from surefoot.training.cluster.peers import joined
from surefoot.training.many import MOST_SEEDS


@final
class _Processes(Settings):
    coordinator: Annotated[str | None, About("With --devices over several processes: HOST:PORT of process 0.")] = None
    processes: Annotated[int | None, About("How many processes run this same command.", at_least=1)] = None
    process_id: Annotated[int | None, About("The index of this process, from 0.", at_least=0)] = None


ONE_RUN = settings_of(RayOptions) | settings_of(_Processes)
SEEDS = {"seeds": Setting("seeds", tuple[str, ...], (), About("Train several seeds at once, such as 0-15 or 1,2,5."))}


def seeds_in(items: tuple[str, ...]) -> list[int]:
    seeds: list[int] = []
    for item in items:
        found = re.fullmatch(r"(\d{1,10})(?:\s*[-–]\s*(\d{1,10}))?", item.strip())
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise SurefootError(f"--seeds takes numbers and rising ranges, as in 0-15 or 1,2,5-8, not {item!r}.")
        seeds += range(int(found[1]), int(found[2] or found[1]) + 1)[: MOST_SEEDS + 1]
    return seeds


def runtime(arguments: dict[str, Any], devices: int | None) -> contextlib.AbstractContextManager[None]:
    """Take the flags of JAX's distributed runtime out of `arguments`, and join it if there are any."""
    coordinator, processes, index = given = [arguments.pop(name, None) for name in settings_of(_Processes)]
    if given == [None] * 3:
        return contextlib.nullcontext()
    if None in given or not devices:
        raise SurefootError("Several processes need all of --coordinator, --processes, --process-id and --devices.")
    return joined(coordinator, processes, index, devices)
