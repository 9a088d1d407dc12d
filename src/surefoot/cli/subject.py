"""The saved policy that a command works on, and its environment."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from surefoot.cli import env_names
from surefoot.cli.flags import Flags, plain_flags, settings_in
from surefoot.cli.saved_run import SavedRun, Scene, with_objects
from surefoot.errors import SurefootError
from surefoot.networks.network import OWN_NETWORKS
from surefoot.networks.policy import Policy
from surefoot.paths import located
from surefoot.settings import About, Setting, settings_of
from surefoot.storage.policy_file import load, own_networks_in, read_policy
from surefoot.training.reopen import require_again
from surefoot.withholding import withheld

OWN_NETWORK_FLAGS = {
    name: Setting(name, Any, None, About(f"Your own {name}, if it has one.", code=True)) for name in OWN_NETWORKS
}
RUN = plain_flags(str, run="RUN: a run folder, for its last policy, or a policy file.")
_WHERE = plain_flags(
    str | None,
    env="The environment, if not the one on which the run was evaluated.",
    task="In a task family, the one task to play, as JSON: '[0.3, -0.2]'.",
)


class Subject(NamedTuple):
    typed: dict[str, Any]
    path: Path
    policy: Policy
    env: str
    options: dict[str, Any]
    """The command's options, with the run's `env_kwargs` and `max_steps` filled in."""

    @property
    def task(self) -> Any:
        text = self.typed.get("task")
        try:
            return None if text is None else json.loads(text)
        except ValueError:
            raise SurefootError(
                f"--task is read as JSON, which {text!r} is not. Write it as 1.5, '[0.3, -0.2]' or '\"left\"'."
            ) from None

    @property
    def data(self) -> dict[str, Any]:
        return {"policy": self.path, "env": self.env, "env_kwargs": withheld(self.options["env_kwargs"])}

    def __str__(self) -> str:
        arguments = "".join(f" {name}={value!r}" for name, value in self.data["env_kwargs"].items())
        return f"{self.path} on {self.env}{arguments}"


def load_named(command: str, words: Sequence[str], typed: dict[str, Any]) -> Policy:
    """The policy that a command's flags name, where it needs no environment."""
    path = located(typed["run"])
    require_again([command, *words], path, own_networks_in(read_policy(path)[0]), typed)
    return load(path, **own_networks_in(typed))


def open_subject(command: str, usage: str, about: str, words: Sequence[str], options: type, **outputs: str) -> Subject:
    """Parse a command's flags, and load the policy that they name. `outputs` has the help for each file it writes."""
    own = RUN | _WHERE | plain_flags(str | None, **outputs) | OWN_NETWORK_FLAGS
    flags = Flags(command, usage, about, own, positionals=("run",))
    flags.add("options", settings_of(options))
    typed = flags.parse(words, missing=f"Name a run folder or a policy file, as in `surefoot {command} runs/hopper`.")
    path = located(typed["run"])
    own_networks = own_networks_in(read_policy(path)[0])
    env, saved = typed.get("env") and env_names.spelled_out(typed["env"], must_exist=False), SavedRun.around(path)
    scene = Scene() if saved is None else saved.scene(env)
    needed = {name: value for name, value in scene.needed.items() if name in flags.settings} | own_networks
    # `--env none` is no answer, as it would leave the file's choice standing.
    require_again([command, *words], path, needed, [name for name in typed if name != "env" or env])
    if not (env := env or scene.env):
        reason = "learned from data alone" if saved else "is not in a run folder"
        raise SurefootError(f"{path} {reason}, so its environment is unknown. Add --env ENV.")
    kwargs = with_objects(scene.kwargs, needed.get("env_kwargs", {}), typed.get("env_kwargs", {}))
    given = settings_in({"max_steps": scene.max_steps, **typed, "env_kwargs": kwargs}, options)
    return Subject(typed, path, load(path, **own_networks_in(typed)), env, given)
