"""`surefoot export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, final

from surefoot.cli import again, summaries
from surefoot.cli.flags import JSON, Flags
from surefoot.cli.output import Report
from surefoot.errors import SurefootError
from surefoot.runs.export.onnx_file import export
from surefoot.runs.export.ports import Ports
from surefoot.runs.policy_file import load, read_policy
from surefoot.settings import About, Settings, settings_of


@final
class Arguments(Settings):
    run: Annotated[str, About("RUN: a run folder, for its last policy, or a policy file.")]
    out: Annotated[str, About("FILE: the ONNX file to write.")]
    encoder: Annotated[Any, About("The policy's own encoder, again.", code=True)] = None


def run(words: Sequence[str]) -> Report:
    about = "Write a policy as ONNX: raw observations in, the environment's actions out."
    flags = Flags("export", "RUN FILE.onnx [flags]", about, positionals=("run", "out"))
    flags.add("the command", settings_of(Arguments) | JSON, defaults=False)
    typed = flags.parse(words)
    if "out" not in typed or "run" not in typed:
        raise SurefootError("Name a run and a file, as in `surefoot export runs/hopper policy.onnx`.")
    if encoder := read_policy(typed["run"])[0]["encoder"]:
        again.require(["export", *words], typed["run"], {"encoder": encoder}, typed)
    policy = load(typed["run"], encoder=typed.get("encoder"))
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
