"""Files of named arrays, with a header and a checksum."""

import contextlib
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import safetensors

from surefoot import trees
from surefoot.errors import SurefootError
from surefoot.storage.files import replace_file
from surefoot.storage.migrations import upgraded_header

Tree = TypeVar("Tree")
FORMAT_VERSION = 2
_MOST_ENTRIES = 2**26
_FOREIGN = {".csv": "a CSV table", ".onnx": "an ONNX export", ".pkl": "a pickle", ".toml": "a settings file"}
_KINDS = {"f": "F", "i": "I", "u": "U", "c": "C", "V": "BF"}  # NumPy files bfloat16 under V.


def arrays_of(tree: Any) -> dict[str, np.ndarray]:
    """A tree's arrays as NumPy arrays, by their stored names."""
    named = trees.named_arrays(tree).items()
    return {name: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf, order="C") for name, leaf in named}


def write_arrays(path: Path, kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write a safetensors file whose metadata has one entry, "surefoot", holding the header as JSON."""
    whole = {"kind": kind, "format_version": FORMAT_VERSION, **header}
    index: dict[str, Any] = {"__metadata__": {"surefoot": json.dumps({**whole, "checksum": _checksum(whole, arrays)})}}
    # The library's `save` would copy a replay buffer twice, and its `save_file` leaves a stray file if it is killed.
    widest_first, end = sorted(arrays.items(), key=lambda item: -item[1].itemsize), 0
    for name, array in widest_first:
        dtype = "BOOL" if array.dtype == bool else f"{_KINDS[array.dtype.kind]}{8 * array.itemsize}"
        index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
    text = json.dumps(index).encode()
    text += b" " * (-len(text) % 8)
    replace_file(path, len(text).to_bytes(8, "little"), text, *(_bytes(array) for _, array in widest_first))


def read_arrays(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header and the arrays of a file of this kind."""
    if not path.is_file():
        raise SurefootError(f"There is no {kind} file at {path}. Check the path.")
    damaged = f"{path} is truncated or damaged. Copy it again, or restore a backup."
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = _header(path, kind, (file.metadata() or {}).get("surefoot"))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            if header.pop("checksum") != _checksum(header, arrays) or not _is_plausible(header, arrays):
                raise SurefootError(damaged)
    except OSError as error:
        raise SurefootError(f"Cannot read {path}: {error}. Check its permissions.") from None
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError):
        if what := _foreign(path):
            raise SurefootError(
                f"{path} is {what}, not a Surefoot {kind} file. Give a run folder, or a {kind} file from one."
            ) from None
        raise SurefootError(damaged) from None
    return upgraded_header(header), arrays


def filled(skeleton: Tree, arrays: Mapping[str, np.ndarray], source: object, remedy: str) -> Tree:
    """`skeleton`, a tree of shapes, with each leaf replaced by the array of its name."""
    wanted = trees.named_arrays(skeleton)
    leaves = []
    for name in arrays.keys() - wanted.keys():
        raise SurefootError(f"{source} holds an array {name!r}, for which there is no place. {remedy}")
    for name, like in wanted.items():
        shape = jax.eval_shape(jax.random.key_data, like).shape if _is_key(like) else like.shape
        if name not in arrays or arrays[name].shape != shape:
            found = f"shape {arrays[name].shape}" if name in arrays else "nothing"
            raise SurefootError(f"{source} has {found} for the array {name!r}, where {shape} is needed. {remedy}")
        if _is_key(like):
            leaves.append(jax.random.wrap_key_data(jnp.asarray(arrays[name])))
        else:
            leaves.append(jnp.asarray(arrays[name].astype(like.dtype, copy=False)))
    return jax.tree.unflatten(jax.tree.structure(skeleton), leaves)


def _header(path: Path, kind: str, text: str | None) -> dict[str, Any]:
    if text is None:
        raise SurefootError(f"{path} was not written by Surefoot. Give a run folder, or a {kind} file from one.")
    header = json.loads(text)
    if header["format_version"] > FORMAT_VERSION:
        versions = f"format version {header['format_version']}, and this Surefoot reads up to {FORMAT_VERSION}"
        raise SurefootError(f"{path} has {versions}. Upgrade Surefoot to open it.")
    if header["kind"] != kind:
        raise SurefootError(f"{path} is a {header['kind']} file, not a {kind} file. Give its run folder instead.")
    return header


def _foreign(path: Path) -> str | None:
    """A description of a file's format for an error message, or None if it may be a safetensors file."""
    with path.open("rb") as file:
        start = file.read(1024)
    if start[8:9] == b"{" or len(start) < 9 or not start.strip(b"\0"):
        return None
    if start.startswith(b"PK"):
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if {"_stable_baselines3_version", "policy.pth"} & set(archive.namelist()):
                return "a zip of a Stable-Baselines3 model"
        return "a zip archive, as PyTorch and NumPy write"
    if known := _FOREIGN.get(path.suffix.lower()):
        return known
    return "a file of another kind" if b"\0" in start else "a text file"


def _is_plausible(header: Any, arrays: Mapping[str, np.ndarray], name: str = "") -> bool:
    """False for a header with more layers than arrays, or a vast space, which would be slow to reject later."""
    most = max(len(arrays), 64)
    if isinstance(header, dict):
        return all(_is_plausible(value, arrays, key) for key, value in header.items() if not key.endswith("_kwargs"))
    if not isinstance(header, list):
        return not (name in ("critics", "hops", "layers") and isinstance(header, int) and header > most)
    if name == "shape":
        return math.prod(header) <= _MOST_ENTRIES
    is_counted = name.endswith("sizes")
    return not (is_counted and len(header) > most) and all(_is_plausible(item, arrays) for item in header)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _checksum(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
    checksum = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(_bytes(arrays[name]).data, checksum)
    return checksum
