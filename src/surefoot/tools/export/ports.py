"""A policy as a plain function from named arrays to named arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from surefoot import trees
from surefoot.envs.batch import View
from surefoot.envs.masks import MASK_KEY, mask_size
from surefoot.envs.spaces import Leaf
from surefoot.envs.team import AGENTS
from surefoot.errors import SurefootError
from surefoot.networks.model import AbstractModel, PreviousStep
from surefoot.tools.export.sampling import NOISE, Draws


class Port(NamedTuple):
    """An input or an output of the exported file. `shape` has no batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


class Ports:
    """Every array has a leading batch axis. Memory is zeros at the start, and then what the last call gave.

    With `sampling`, the last input is the noise.
    """

    def __init__(self, model: AbstractModel, *, sampling: bool = False) -> None:
        self._model, spec = model, model.spec
        self._seen = [Port(self._name(leaf), leaf.shape, leaf.narrow_dtype) for leaf in spec.observations.leaves]
        self._finals, others = list[Port](), list[Port]()
        # A mask that is part of the observation is given once.
        self._mask_inside = any(port.name == MASK_KEY for port in self._seen)
        if spec.masked and not spec.agents and not self._mask_inside:
            others.append(Port(MASK_KEY, (mask_size(spec.actions),), np.dtype(bool)))
        self.outputs = [Port(leaf.name("action"), leaf.shape, _action_dtype(leaf)) for leaf in spec.actions.leaves]
        if model.remembers:
            others.append(memory := Port("memory", (model.flat_memory_size,), np.dtype(np.float32)))
            self.outputs.append(memory._replace(name="next_memory"))
        if model.reads_previous_step:
            assert spec.tasks is not None
            self._finals = [port._replace(name=f"final.{port.name}") for port in self._seen]
            others += [Port("reward", (), np.dtype(np.float32)), Port("ended", (), np.dtype(bool))]
            sizes = {"task": spec.tasks.task_size, "belief": spec.tasks.belief_size}
            others += [Port(name, (sizes[name],), np.dtype(np.float32)) for name in model.hints_read]
        self._leaf_index = {port.name: i for ports in (self._seen, self._finals) for i, port in enumerate(ports)}
        self.inputs = [*self._seen, *others, *self._finals]
        names = [port.name for port in (*self.inputs, *self.outputs)]
        for name in (name for name in names if names.count(name) > 1):
            raise SurefootError(f"Two inputs or outputs would be named {name!r}. Rename that key of the observation.")
        if sampling:
            draws = Draws()
            jax.eval_shape(lambda given: self._act(given, draws), self._named(self.examples(1)))
            self._noise_shapes = draws.shapes
            self.inputs.append(Port(NOISE, (sum(map(math.prod, draws.shapes)),), np.dtype(np.float32)))

    def __call__(self, *arrays: Array) -> tuple[Array, ...]:
        given = self._named(arrays)
        return self._act(given, Draws(given[NOISE], self._noise_shapes) if NOISE in given else None)

    def _named(self, arrays: Sequence[Any]) -> dict[str, Array]:
        return dict(zip((port.name for port in self.inputs), arrays, strict=True))

    def _act(self, given: Mapping[str, Array], draws: Draws | None) -> tuple[Array, ...]:
        model = self._model
        observation, mask = tuple(given[port.name] for port in self._seen), None
        if model.spec.masked and not model.spec.agents:
            mask = given[MASK_KEY].reshape(-1, mask_size(model.spec.actions)).astype(bool)
        previous = None
        if model.reads_previous_step:
            successor = trees.select(given["ended"], tuple(given[port.name] for port in self._finals), observation)
            previous = PreviousStep(given["reward"], successor, given["ended"])
        view, memory = View(observation, mask, self._hints(given)), given["memory"] if model.remembers else None
        action, memory = model.act_with_flat_memory(view, memory, previous, draws)
        pairs = zip(model.spec.actions.leaves, action, strict=True)
        sent = [part if leaf.is_float or leaf.is_discrete else jnp.round(part) for leaf, part in pairs]
        results = [*sent, memory] if model.remembers else sent
        return tuple(result.astype(port.dtype) for result, port in zip(results, self.outputs, strict=True))

    @property
    def origins(self) -> dict[str, np.ndarray]:
        """The offset to subtract from each input that has an origin, before it is given to this function."""
        spec = self._model.spec
        return {name: origin for name, i in self._leaf_index.items() if (origin := spec.origin(i)) is not None}

    def examples(self, rows: int) -> list[np.ndarray]:
        """Random inputs. Most flags are set, so that masks allow something."""
        random, leaves = np.random.default_rng(0), self._model.spec.observations.leaves
        own = {name: leaves[i] for name, i in self._leaf_index.items()}

        def one(port: Port) -> np.ndarray:
            leaf, shape = own.get(port.name), (rows, *port.shape)
            if port.dtype == bool or (leaf and leaf.kind == "MultiBinary"):
                return random.random(shape) < 0.8
            if leaf and port.dtype.kind != "f":
                return random.integers(leaf.low, leaf.high, shape, endpoint=True)
            return np.clip(random.normal(size=shape), leaf.low, leaf.high) if leaf else random.normal(size=shape)

        return [one(port).astype(port.dtype) for port in self.inputs]

    def _hints(self, given: Mapping[str, Array]) -> Array | None:
        tasks, read = self._model.spec.tasks, self._model.hints_read
        if tasks is None or not read:
            return None
        blank = tasks.split(jnp.zeros((given["reward"].shape[0], tasks.hint_size)))
        parts = [given[name] if name in read else part for name, part in blank.items() if part.shape[1]]
        return jnp.concatenate(parts, axis=1)

    def _name(self, leaf: Leaf) -> str:
        path = leaf.path
        if self._model.spec.agents:
            path = path[1:] if path[0] == AGENTS else path
        is_named = path and isinstance(path[0], str)
        return ".".join(map(str, path if is_named else ("observation", *path)))


def _action_dtype(leaf: Leaf) -> np.dtype:
    return np.dtype(np.float32 if leaf.is_float else np.int32)
