import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from surefoot.maths.average import Average
from surefoot.maths.moments import Moments
from tests.maths.problems import close, identical

VALUES = np.random.default_rng(0).normal(size=(3, 7)) + 5 * np.arange(3)[:, None]
VALID = np.arange(7) < np.array([[7], [2], [0]])


def test_unequal_shards_are_weighted_by_their_counts():
    moments = jax.vmap(lambda values, valid: Average(valid, "shard").moments(values), axis_name="shard")
    mean, variance = jax.jit(moments)(VALUES, VALID)
    close(mean, VALUES[VALID].mean(), 1e-12)
    close(variance, VALUES[VALID].var(), 1e-12)


def test_standardising_reads_valid_entries_only():
    standardise = jax.jit(lambda centre: Average(VALID).standardise(VALUES, centre=centre), static_argnums=0)
    kept = VALUES[VALID]
    close(np.asarray(standardise(True))[VALID], (kept - kept.mean()) / kept.std())
    close(np.asarray(standardise(False))[VALID], kept / np.sqrt(np.mean(kept**2)))


def test_constant_values_standardise_to_zero_in_float32():
    with jax.enable_x64(False):
        standardise = jax.jit(lambda values: Average(np.ones(1001, bool)).standardise(values))
        for constant in (0.0, 0.1, -99.34, 1e7):
            assert not np.any(standardise(np.full(1001, constant, np.float32)))


def test_a_column_is_not_averaged_against_a_row():
    with pytest.raises(ValueError, match="Cannot average"):
        jax.eval_shape(lambda: Average(np.ones((4, 1), bool))(np.ones(4)))


def test_running_moments_equal_those_of_everything_seen():
    include = jax.jit(lambda moments, values, valid: moments.including(values, Average(valid)))
    moments = Moments.empty()
    assert identical(include(moments, VALUES[2], VALID[2]), moments)
    for values, valid in zip(VALUES, VALID, strict=True):
        moments = include(moments, values, valid)
    close([moments.count, moments.mean, moments.variance], [9, VALUES[VALID].mean(), VALUES[VALID].var()], 1e-12)


def test_a_gradient_under_shard_map_has_no_factor_of_the_shard_count():
    script = """
import jax, numpy as np
from jax.sharding import PartitionSpec as P
from surefoot.maths.average import Average

def slope(weight, x):
    average = Average(x < 3, "shard")
    return average.total(jax.grad(lambda weight: average.share(weight * x))(weight))

mesh = jax.sharding.Mesh(jax.devices(), ("shard",))
sharded = jax.shard_map(slope, mesh=mesh, in_specs=(P(), P("shard")), out_specs=P(), check_vma=False)
print(mesh.size, jax.jit(sharded)(1.0, np.arange(4.0)))
"""
    two_devices = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run([sys.executable, "-c", script], env=two_devices, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2", "1.0"]
