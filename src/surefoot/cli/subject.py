"""The saved policy that a command works on, and its environment."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from surefoot.cli import again, env_names
from surefoot.cli.flags import JSON, Flags
from surefoot.cli.saved_run import SavedRun, Scene
from surefoot.errors import SurefootError
from surefoot.networks.network import OWN_NETWORKS
from surefoot.networks.policy import Policy
from surefoot.paths import located
from surefoot.settings import About, Setting, Settings, settings_of
from surefoot.storage.policy_file import load, own_networks_in, read_policy
from surefoot.withholding import withheld

OWN_NETWORK_FLAGS = {
    name: Setting(name, Any, None, About(f"Your own {name}, if it has one.", code=True)) for name in OWN_NETWORKS
}


class Subject(Settings):
    """The arguments that name a saved policy and its environment."""

    run: Annotated[str, About("RUN: a run folder, for its last policy, or a policy file.")]
    env: Annotated[str | None, About("The environment, if not the one on which the run was evaluated.")] = None
    task: Annotated[str | None, About("In a task family, the one task to play, as JSON: '[0.3, -0.2]'.")] = None


class Opened(NamedTuple):
    path: Path
    policy: Policy
    env: str
    kwargs: dict[str, Any]
    max_steps: int | None

    @property
    def data(self) -> dict[str, Any]:
        return {"policy": self.path, "env": self.env, "env_kwargs": withheld(self.kwargs)}

    def __str__(self) -> str:
        return (
            f"{self.path} on {self.env}{''.join(f' {name}={value!r}' for name, value in withheld(self.kwargs).items())}"
        )


def open_subject(
    command: str, words: Sequence[str], flags: Flags, arguments: type[Subject], title: str, options: type
) -> tuple[dict[str, Any], Opened]:
    """Parse the flags, and load the policy that they name. `options` has the command's other flags."""
    flags.add("the command", settings_of(arguments) | OWN_NETWORK_FLAGS | JSON, defaults=False)
    flags.add(title, settings_of(options))
    typed = flags.parse(words)
    if "run" not in typed:
        raise SurefootError(f"Name a run folder or a policy file, as in `surefoot {command} runs/hopper`.")
    path = located(typed["run"])
    own_networks = own_networks_in(read_policy(path)[0])
    env, saved = typed.get("env") and env_names.spelled_out(typed["env"], must_exist=False), SavedRun.around(path)
    scene = Scene() if saved is None else saved.scene(env)
    needed = {name: value for name, value in scene.needed().items() if name in flags.settings}
    needed |= own_networks
    # `--env none` is no answer, as it would leave the file's choice standing.
    again.require([command, *words], path, needed, [name for name in typed if name != "env" or env])
    env = env or scene.env
    if not env:
        raise SurefootError(f"{path} is not in a run folder, so its environment is unknown. Add --env ENV.")
    kwargs = typed.get("env_kwargs", {})
    kwargs = again.with_objects(scene.kwargs, kwargs, has_objects=scene.has_objects)
    return typed, Opened(path, load(path, **own_networks_in(typed)), env, kwargs, scene.max_steps)


def read_task(typed: Mapping[str, Any]) -> Any:
    try:
        return None if typed.get("task") is None else json.loads(typed["task"])
    except ValueError:
        raise SurefootError(
            f"--task is read as JSON, which {typed['task']!r} is not. Write it as 1.5, '[0.3, -0.2]' or '\"left\"'."
        ) from None
