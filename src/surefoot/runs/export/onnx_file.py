"""`export`."""

import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

import surefoot
from surefoot.errors import SurefootError, import_extra
from surefoot.networks.policy import Policy
from surefoot.runs.export.ports import Ports
from surefoot.runs.files import make_parent, replace_file
from surefoot.runs.policy_file import Location, load

_OPSET, _CHECKED_ROWS, _FATAL_ONLY = 21, 8, 4


def export(policy: Policy | Location, path: Location, *, encoder: Any = None) -> None:
    """Write the greedy policy as an ONNX file, which takes raw observations and gives the environment's actions.

    It is written only once onnxruntime has agreed with the policy on random inputs.

    Args:
        policy: A policy, a policy file or a run folder.
        path: The file to write. Its name ends in .onnx.
        encoder: For a saved policy, your own encoder again.
    """
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() != ".onnx":
        raise SurefootError(f"The file to export to must end in .onnx, as in policy.onnx, but it is {str(path)!r}.")
    policy = policy if isinstance(policy, Policy) else load(policy, encoder=encoder)
    if not policy.deterministic:
        warnings.warn(
            "The export is greedy, but this policy was saved as sampling: acting greedily, it was not shown to do as "
            "well and to meet any cost limits. Check it first, with `surefoot eval RUN --deterministic`.",
            stacklevel=2,
        )
    model = _faithful(Ports(policy.model))
    for key, value in {"surefoot": surefoot.__version__, "spec": json.dumps(policy.model.spec.to_json())}.items():
        model.metadata_props.add(key=key, value=value)
    file = Path(path).expanduser()
    make_parent(file)
    replace_file(file, model.SerializeToString())


def _faithful(ports: Ports) -> Any:
    """For any batch if the converter can manage that, and otherwise for one row at a time."""
    jax2onnx, runtime = (
        import_extra(name, extra="onnx", needed_by="Exporting") for name in ("jax2onnx", "onnxruntime")
    )
    inputs = ports.examples(_CHECKED_ROWS)
    wanted = jax.jit(ports)(*inputs)
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    for batch, rows in ((jax.export.symbolic_shape("batch")[0], _CHECKED_ROWS), (1, 1)):
        try:
            model = _converted(jax2onnx, ports, batch)
            session = runtime.InferenceSession(model.SerializeToString(), options)
            for at in range(0, _CHECKED_ROWS, rows):
                feed = {port.name: array[at : at + rows] for port, array in zip(ports.inputs, inputs, strict=True)}
                for found, own in zip(session.run(None, feed), wanted, strict=True):
                    np.testing.assert_allclose(
                        found, own[at : at + rows], rtol=1e-3, atol=1e-3, err_msg="It acts otherwise."
                    )
        except Exception as error:  # The converter and the runtime each fail in ways of their own.
            reason = " ".join(str(error).split())[:300]
        else:
            if rows == 1:
                warnings.warn("This export takes one observation at a time: its batch axis is 1.", stacklevel=3)
            return model
    raise SurefootError(
        f"jax2onnx cannot convert this policy faithfully ({reason}). Act through surefoot.load instead; or if the "
        "encoder is your own, build it from plainer operations."
    )


def _converted(jax2onnx: Any, ports: Ports, batch: Any) -> Any:
    inputs = [jax.ShapeDtypeStruct((batch, *port.shape), port.dtype) for port in ports.inputs]
    names = {"input_names": [port.name for port in ports.inputs], "output_names": [port.name for port in ports.outputs]}
    log = logging.getLogger("onnx_ir")  # It remarks on every inner value whose type it leaves to be inferred.
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return jax2onnx.to_onnx(ports, inputs, model_name="policy", opset=_OPSET, **names)
    finally:
        log.setLevel(level)
