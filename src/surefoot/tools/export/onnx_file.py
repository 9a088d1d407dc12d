"""`export`: writing a policy as an ONNX file."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import surefoot
from surefoot.errors import SurefootError, import_extra, warn
from surefoot.networks.policy import Policy
from surefoot.paths import Location
from surefoot.storage.files import make_parent, replace_file
from surefoot.storage.outputs import output_file
from surefoot.storage.policy_file import load
from surefoot.tools.export.ports import Ports
from surefoot.tools.export.sampling import with_random_operator

_OPSET, _CHECKED_ROWS, _FATAL_ONLY = 21, 8, 4


def export(policy: Policy | Location, path: Location, **own_networks: Any) -> None:
    """Write a policy as an ONNX file, which takes raw observations and gives the environment's actions.

    The file samples if the policy does. It is written only once onnxruntime has agreed with it on random inputs.

    Args:
        policy: A policy, a policy file or a run folder.
        path: The file to write. Its name ends in .onnx.
        own_networks: For a saved policy, any `encoder`, `actor_network` or `critic_network` of your own, again.
    """
    file = output_file(path, "ONNX file", (".onnx",))
    policy = policy if isinstance(policy, Policy) else load(policy, **own_networks)
    if not policy.deterministic and not policy.model.samples_actions_only:
        raise SurefootError("This kind of policy can be exported only greedy. Set policy.deterministic = True first.")
    with jax.enable_x64(False):  # The file computes in 32 bits, whatever this process does.
        narrow = jax.tree.map(lambda array: jnp.asarray(np.asarray(array)), policy.model)
        model = _faithful(Ports(narrow, sampling=not policy.deterministic))
    model = model if policy.deterministic else with_random_operator(model)
    model.metadata_props.add(key="surefoot", value=surefoot.__version__)
    for key, value in {"spec": policy.model.spec.to_json(), **policy._notes}.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    make_parent(file)
    replace_file(file, model.SerializeToString())


def _faithful(ports: Ports) -> Any:
    """Convert to ONNX and verify the result: for any batch size if the converter can, and otherwise for size 1."""
    jax2onnx = import_extra("jax2onnx", extra="onnx", needed_by="Exporting")
    runtime = import_extra("onnxruntime", extra="onnx", needed_by="Exporting")
    examples, origins = ports.examples(_CHECKED_ROWS), ports.origins
    wanted = jax.jit(ports)(*examples)
    inputs = {port.name: array for port, array in zip(ports.inputs, examples, strict=True)}
    inputs |= {name: inputs[name] + origin for name, origin in origins.items()}
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    for batch, rows in ((jax.export.symbolic_shape("batch")[0], _CHECKED_ROWS), (1, 1)):
        try:
            model = _centring(_converted(jax2onnx, ports, batch), origins)
            session = runtime.InferenceSession(model.SerializeToString(), options)
            for at in range(0, _CHECKED_ROWS, rows):
                part = slice(at, at + rows)
                outputs = session.run(None, {name: array[part] for name, array in inputs.items()})
                for found, own in zip(outputs, wanted, strict=True):
                    np.testing.assert_allclose(found, own[part], rtol=1e-3, atol=1e-3, err_msg="It acts otherwise.")
        except Exception as error:  # The converter and the runtime each fail in ways of their own.
            reason = " ".join(str(error).split())[:300]
        else:
            if rows == 1:
                warn("This export takes one observation at a time: its batch axis is 1.", stacklevel=3)
            return model
    raise SurefootError(
        f"jax2onnx cannot convert this policy faithfully ({reason}). Act through surefoot.load instead; or if the "
        "network is your own, build it from plainer operations."
    )


def _centring(model: Any, origins: Mapping[str, np.ndarray]) -> Any:
    """`model`, with each input that has an origin taken as float64, and cast to float32 after subtracting it."""
    from onnx import TensorProto, helper, numpy_helper

    graph = model.graph
    for port in (port for port in graph.input if port.name in origins):
        origin, centred, narrowed = (f"{port.name}/{step}" for step in ("origin", "centred", "narrowed"))
        for node in graph.node:
            node.input[:] = [narrowed if name == port.name else name for name in node.input]
        port.type.tensor_type.elem_type = TensorProto.DOUBLE
        graph.initializer.append(numpy_helper.from_array(origins[port.name], origin))
        graph.node.insert(0, helper.make_node("Cast", [centred], [narrowed], to=TensorProto.FLOAT))
        graph.node.insert(0, helper.make_node("Sub", [port.name, origin], [centred]))
    return model


def _converted(jax2onnx: Any, ports: Ports, batch: Any) -> Any:
    inputs = [jax.ShapeDtypeStruct((batch, *port.shape), port.dtype) for port in ports.inputs]
    names = {"input_names": [port.name for port in ports.inputs], "output_names": [port.name for port in ports.outputs]}
    log = logging.getLogger("onnx_ir")  # It warns of every inner value whose type it leaves to be inferred.
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        return jax2onnx.to_onnx(ports, inputs, model_name="policy", opset=_OPSET, **names)
    finally:
        log.setLevel(level)
