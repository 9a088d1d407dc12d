import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from surefoot.envs.python.host_calls import Server
from surefoot.maths.side_by_side import side_by_side
from surefoot.training.programs.compiling import compiling
from surefoot.training.programs.stages import Stages, has_cuts
from tests.maths.problems import close, identical

TABLE = np.arange(3.0)


def staged(function, *arguments, server=None, packed=False):
    traced = jax.jit(function).trace(*arguments)
    stages = Stages(traced, server or Server(lambda: None), compiling, packed=packed)
    return lambda *given: jax.tree.unflatten(traced.out_tree, stages(*jax.tree.leaves(given)))


@pytest.mark.parametrize("packed", [False, True])
def test_stages_give_what_the_plain_function_gives(packed):
    def function(given, key):
        shared = given["x"] * TABLE
        (total, same), (noise, _) = side_by_side(
            lambda: (shared @ TABLE, shared), lambda: (shared + jax.random.bits(key, (3,), jnp.uint8), shared * 2)
        )
        return {"both": total * noise, "early": shared, "twice": (same, same), "given": given["y"], "literal": 1.5}

    first, second = [({"x": TABLE + i, "y": np.int32(i), "unused": TABLE}, jax.random.key(i)) for i in (1, 2)]
    stages = staged(function, *first, packed=packed)
    for arguments in (first, second):
        result, expected = stages(*arguments), jax.jit(function)(*arguments)
        assert identical(result, expected)


def test_the_host_and_later_programs_read_their_own_parts_of_what_is_packed():
    server = Server(lambda: None)

    def function(x):
        row, total, kept = x[None] + 1, x.sum(), 2 * x
        (scaled,) = server.call(lambda a, b: [a * b], [jax.ShapeDtypeStruct((1, 3), x.dtype)], row, total)
        return scaled + kept + total

    assert staged(function, TABLE, server=server, packed=True)(TABLE).tolist() == [[6, 11, 16]]


def test_there_may_be_nothing_before_or_after_the_jobs():
    close(staged(lambda x: side_by_side(lambda: x + 1, lambda: x * 2), TABLE)(TABLE), [TABLE + 1, TABLE * 2], 0)


def test_an_effect_whose_result_is_unused_still_happens_once_a_call():
    seen = []

    def function(x):
        jax.debug.callback(lambda value: seen.append(float(value)), x.sum())
        return side_by_side(lambda: x + 1, lambda: x * 2)

    staged(function, TABLE)(TABLE)
    jax.effects_barrier()
    assert seen == [3.0]


def test_the_host_is_called_in_order_on_this_thread_outside_a_loop_and_inside_one():
    server, calls = Server(lambda: None), []

    def doubled(x):
        def work(x):
            calls.append((x[1].item(), threading.get_ident()))
            return [2 * x]

        return server.call(work, [jax.ShapeDtypeStruct(x.shape, x.dtype)], x)[0]

    def function(x):
        return doubled(jax.lax.fori_loop(0, 2, lambda _, x: doubled(x), doubled(x) + 1))

    assert staged(function, TABLE, server=server)(TABLE).tolist() == [8, 24, 40]
    assert calls == [(value, threading.get_ident()) for value in (1, 3, 6, 12)]


def test_inside_a_loop_the_mark_is_an_ordinary_call():
    looped = jax.jit(lambda x: jax.lax.fori_loop(0, 2, lambda _, x: sum(side_by_side(lambda: x, lambda: x * x)), x))
    assert not has_cuts(looped.trace(1.0))
    assert looped(1.0) == 6
