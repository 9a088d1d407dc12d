"""`surefoot export`."""

from collections.abc import Sequence
from pathlib import Path

from surefoot.cli import summaries
from surefoot.cli.flags import Flags, plain_flags
from surefoot.cli.output import Report
from surefoot.cli.subject import OWN_NETWORK_FLAGS, RUN
from surefoot.storage.policy_file import load, own_networks_in, read_policy
from surefoot.tools.export.onnx_file import export
from surefoot.tools.export.ports import Ports
from surefoot.training.reopen import require_again


def run(words: Sequence[str]) -> Report:
    about = "Write a policy as ONNX: raw observations in, the environment's actions out."
    own = RUN | plain_flags(str, out="FILE: the ONNX file to write.") | OWN_NETWORK_FLAGS
    flags = Flags("export", "RUN FILE.onnx [flags]", about, own, positionals=("run", "out"))
    typed = flags.parse(words, missing="Name a run and a file, as in `surefoot export runs/hopper policy.onnx`.")
    require_again(["export", *words], typed["run"], own_networks_in(read_policy(typed["run"])[0]), typed)
    policy = load(typed["run"], **own_networks_in(typed))
    export(policy, typed["out"])
    ports, lines = Ports(policy.model), [f"Wrote {typed['out']}.", *summaries.standing(policy)]
    data = {"out": Path(typed["out"]), **policy._notes}
    for side, each in (("inputs", ports.inputs), ("outputs", ports.outputs)):
        data[side] = {port.name: {"shape": ["batch", *port.shape], "dtype": port.dtype.name} for port in each}
        lines += [f"{side.title()}:"]
        lines += [f"  {port.name}: {port.dtype}[{', '.join(['batch', *map(str, port.shape)])}]" for port in each]
    return Report("\n".join(lines), data)
