import jax
import jax.numpy as jnp
import numpy as np

from surefoot.training.programs.packing import Packing
from tests.maths.problems import identical

ARRAYS = [
    jnp.float32(1.5),
    jnp.arange(6).reshape(2, 3),
    jnp.ones((200, 200)),
    jnp.zeros((3, 0)),
    jnp.array([True, False]),
    jnp.arange(4.0).reshape(2, 1, 2),
    jnp.int32(7),
]


def test_small_arrays_of_a_dtype_share_one_array_unless_they_are_kept_apart():
    keyed = [*ARRAYS, jax.random.key(0), jax.random.key(1)]
    assert [array.shape for array in Packing(keyed).pack_now(keyed)] == [(5,), (7,), (200, 200), (2,), (), ()]
    assert [like.shape for like in Packing(ARRAYS, apart={0, 6}).likes] == [(), (2, 3), (200, 200), (4,), (2,), ()]


def test_what_is_packed_inside_traced_code_or_outside_is_unpacked_by_either():
    packing = Packing(ARRAYS)
    assert identical(packing.unpack_now(jax.jit(packing.pack)(ARRAYS)), ARRAYS)
    assert identical(jax.jit(packing.unpack)(packing.pack_now(ARRAYS)), ARRAYS)


def test_a_large_array_is_not_copied():
    packing = Packing(ARRAYS)
    assert np.shares_memory(packing.unpack_now(packing.pack_now(ARRAYS))[2], ARRAYS[2])
