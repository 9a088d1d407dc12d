"""`surefoot export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, final

from surefoot.cli import again, summaries
from surefoot.cli.flags import JSON, Flags
from surefoot.cli.output import Report
from surefoot.cli.subject import OWN_NETWORK_FLAGS
from surefoot.errors import SurefootError
from surefoot.settings import About, Settings, settings_of
from surefoot.storage.policy_file import load, own_networks_in, read_policy
from surefoot.tools.export.onnx_file import export
from surefoot.tools.export.ports import Ports


@final
class Arguments(Settings):
    run: Annotated[str, About("RUN: a run folder, for its last policy, or a policy file.")]
    out: Annotated[str, About("FILE: the ONNX file to write.")]


def run(words: Sequence[str]) -> Report:
    about = "Write a policy as ONNX: raw observations in, the environment's actions out."
    flags = Flags("export", "RUN FILE.onnx [flags]", about, positionals=("run", "out"))
    flags.add("the command", settings_of(Arguments) | OWN_NETWORK_FLAGS | JSON, defaults=False)
    typed = flags.parse(words)
    if "out" not in typed or "run" not in typed:
        raise SurefootError("Name a run and a file, as in `surefoot export runs/hopper policy.onnx`.")
    again.require(["export", *words], typed["run"], own_networks_in(read_policy(typed["run"])[0]), typed)
    policy = load(typed["run"], **own_networks_in(typed))
    export(policy, typed["out"])
    ports, lines, data = (
        Ports(policy.model),
        [f"Wrote {typed['out']}.", *summaries.standing(policy)],
        dict[str, Any](out=Path(typed["out"]), **policy._notes),
    )
    for side, own in (("inputs", ports.inputs), ("outputs", ports.outputs)):
        data[side] = {port.name: {"shape": ["batch", *port.shape], "dtype": port.dtype.name} for port in own}
        lines += [f"{side.title()}:"]
        lines += [
            f"  {name}: {port['dtype']}[{', '.join(map(str, port['shape']))}]" for name, port in data[side].items()
        ]
    return Report("\n".join(lines), data)
