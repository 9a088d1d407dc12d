"""Fine-tuning between methods whose normalisers differ."""

import dataclasses

import jax
import numpy as np
import pytest

import surefoot as sf
from surefoot.maths.moments import Extent, Moments
from surefoot.networks.model import Model
from surefoot.networks.network import Architecture
from surefoot.training.fine_tuning import started_from
from tests.algorithms.hindsight.line import NUMBERS


def model(*, floored):
    if floored:
        return (
            sf.HTRPO(hidden_sizes=(), relative_goals=False, bounded_mean=False)
            .init_learner(NUMBERS, jax.random.key(0))
            .model
        )
    return Model.make(NUMBERS, Architecture((), sf.HTRPO().activation), critic=True, key=jax.random.key(1))


@pytest.mark.parametrize(("floored", "expected"), [(True, [0.5, 0.5]), (False, [2, 0.5])])
@pytest.mark.parametrize("into_floored", [True, False])
def test_observations_are_scaled_as_they_were_whichever_has_a_floor(floored, into_floored, expected):
    start = model(floored=floored)
    moments = tuple(Moments(np.float32(9), np.float32([0]), np.float32([variance])) for variance in (1e-6, 4))
    extents = (Extent(np.float32([-0.01]), np.float32([0.01])), Extent(np.float32([-1]), np.float32([1])))
    start = dataclasses.replace(
        start, normaliser=dataclasses.replace(start.normaliser, moments=moments, extents=extents)
    )
    tuned = started_from(model(floored=into_floored), sf.Policy(start))
    for each in (start, tuned):
        scaled = each.normaliser((np.float32([0.002]), np.float32([1])))
        np.testing.assert_allclose(np.concatenate(scaled), expected, rtol=1e-4)
